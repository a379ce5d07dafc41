# Every rerun row of the paper's Tables 1 and 2. Give it --data and --glue.
version: 1
title: Masked, left-to-right and right-to-left pre-training, all else equal
recipe: bert-base
vary:
  train.steps: [1000000, 200000]
systems:
  BERT: {objective: mlm}
  L2R: {objective: l2r}
  R2L: {objective: r2l}
  ELMo variant: {joint: [L2R, R2L], skip: {train.steps: 200000}}
  L2R + R2L: {ensemble: [L2R, R2L]}
  L2R + L2R: {ensemble: [L2R, {objective: l2r, seed: +1}], skip: {train.steps: 200000}}
finetune:
  optim.lr: [2e-4, 1e-4, 5e-5, 3e-5, 2e-5, 1e-5, 5e-6]
  train.batch_size: [16, 32]
  seed: [1, 41, 386]
tasks: [cola, mnli, mrpc, qnli, qqp, rte, sst2, stsb]
