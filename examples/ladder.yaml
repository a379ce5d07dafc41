# A ladder for 2 CPU cores: 4 sizes and 4 lengths of two objectives. docs/scaling.md has its results.
title: A small ladder on Wikipedia
recipe: bert-tiny
corpus: {train_vocab: 2048}
settings:
  # Under global attention alone, a masked model this small spends most of so short a run on a plateau.
  model: {norm: pre, position: rotary, window: 4, dropout: 0, attention_dropout: 0}
  mask.rate: 0.3
  train.batch_size: 16
  optim: {lr: 3e-3, warmup: 100, schedule: wsd, cooldown: 0.2, betas: [0.9, 0.98], eps: 1e-8}
  runtime: {validate_every: 0, checkpoint_every: 0}
vary:
  objective: [mlm, l2r]
  size:
    2x32: {model: {layers: 2, hidden: 32, heads: 1}}
    2x64: {model: {layers: 2, hidden: 64, heads: 2}}
    3x96: {model: {layers: 3, hidden: 96, heads: 3}}
    4x128: {model: {layers: 4, hidden: 128, heads: 4}}
  train.tokens: [1e6, 1.6e6, 2.5e6, 4e6]
tasks: none
