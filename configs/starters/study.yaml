# A study compares systems, all else equal. This one runs as it is, in about a minute and with no download:
#   paribus study study.yaml --out runs/study
# `paribus status runs/study` shows how far it is. Edit it and run it again: what is done is not repeated.
version: 1
title: My first study
note: The models are tiny and the task is generated, so these results say nothing about which objective is better.

# The settings that all systems start from: a built-in recipe, or a file from `paribus new recipe`.
recipe: bert-tiny
settings:
  model: {layers: 2, hidden: 64, heads: 2, norm: pre, position: rotary, window: 8}
  train: {steps: 200, batch_size: 16, seq_len: 64}
  optim.lr: 3e-3

# The text to pre-train on. `python-docs` is built in. Paths start from this file's folder.
corpus: {inputs: python-docs, train_vocab: 2048, validation: 0.03}
# corpus: {inputs: [wiki, books], train_vocab: 8192}    # your own text
# corpus: my-corpus                                     # a folder made by `paribus prepare`

# The rows of the report's table, each with the settings that set it apart.
systems:
  Masked: {objective: mlm}
  Left to right: {objective: l2r}
  # No pre-training: {train.steps: 0}

# Repeat every system with several pre-training seeds, so that the intervals include their variance.
# vary: {seed: [0, 1, 2]}

# Let each objective choose its learning rate, in short trials of equal length.
# tune: {rates: [1e-3, 3e-3, 1e-2], steps: 50}

# What each model is fine-tuned on. `generated-topic`, `generated-order` and `generated-noise` are built in.
tasks: [generated-topic]
# tasks: [rte, sst2, reviews.yaml]    # GLUE's tasks need --glue, and a YAML file describes a task of your own
# tasks: none                         # pre-train only

# Minimal pairs need no fine-tuning: BLiMP's folder, or a table with the columns `good` and `bad`.
# pairs: [blimp, my-pairs.csv]

# Every system gets the same grid. The rate, the batch size and the seed take lists.
finetune:
  optim.lr: 3e-3
  train.batch_size: 32
  seed: [1, 2]
  train.epochs: 2
  train.seq_len: 64
