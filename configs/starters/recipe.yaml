# A recipe holds the settings of one run. This one is small enough for a laptop:
#   paribus pretrain recipe.yaml --data CORPUS --out runs/recipe
# CORPUS is a folder made by `paribus prepare`. KEY=VALUE after the command overrides a setting, as in optim.lr=2e-3.
# A study can name this file as its `recipe`. What is left out here is as in BERT-Base.

# mlm, l2r, r2l, mntp, prefix, diffusion, electra, or a mixture such as {mntp: 15, l2r: 1}
objective: mlm
seed: 0

model:
  layers: 2
  hidden: 128
  heads: 2
  # norm: pre           # or post, as in BERT
  # position: rotary    # or learned

# mask.rate: 0.15       # the share of tokens that a masked objective hides

train:
  steps: 500            # or give one of epochs, tokens and flops
  batch_size: 16        # sequences in a step, over all GPUs
  seq_len: 128

optim:
  lr: 1e-3
  warmup: 0.1           # steps, or below 1 a share of all steps
  schedule: linear      # or cosine, constant, wsd

# These decide no result, so a run may resume with other values.
runtime:
  validate_every: 100
  checkpoint_every: 100
  # time_limit: 4h      # save and stop after this long
