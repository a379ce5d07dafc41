# The paper's systems on a tiny model, in about an hour on 2 CPU cores. Give it --data and --glue.
version: 1
title: The paper's systems on a tiny model
note: A model this small, pre-trained this briefly, says little about the paper's claim for BERT-Base.
recipe: bert-tiny
corpus: {train_vocab: 4096}  # for text that is not yet a corpus
settings:
  train: {steps: 6000, seq_len: 64}
systems:
  No pre-training: {objective: mlm, train.steps: 0}
  BERT: {objective: mlm}
  L2R: {objective: l2r}
  R2L: {objective: r2l}
  ELMo variant: {joint: [L2R, R2L]}
  L2R + R2L: {ensemble: [L2R, R2L]}
  L2R + L2R: {ensemble: [L2R, {objective: l2r, seed: +1}]}
finetune:
  optim.lr: 3e-4
  train.batch_size: 32
  seed: [1, 41, 386]
  train.epochs: 3
  train.max_rows: 2000
tasks: [cola, mnli, mrpc, qnli, qqp, rte, sst2, stsb]
