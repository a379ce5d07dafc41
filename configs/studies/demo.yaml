# What `make demo` runs. Its text is Python's documentation, from which paribus also generates its tasks.
version: 1
title: A demonstration on generated tasks
note: >-
  A program generated these tasks and their labels from the pre-training text, which is Python's documentation.
  They show how a study works, and say nothing about which objective is better.
recipe: bert-tiny
corpus: {inputs: python-docs, train_vocab: 4096, validation: 0.03}
settings:
  train: {steps: 400, batch_size: 16}
  optim.lr: 2e-3
  runtime.validate_every: 50
systems:
  No pre-training: {objective: mlm, train.steps: 0}
  BERT: {objective: mlm}
  L2R: {objective: l2r}
  R2L: {objective: r2l}
  ELMo variant: {joint: [L2R, R2L]}
  L2R + R2L: {ensemble: [L2R, R2L]}
finetune:
  optim.lr: 5e-4
  train.batch_size: 32
  seed: [1, 41]
  train.epochs: 2
tasks: [generated-topic, generated-order, generated-noise]
