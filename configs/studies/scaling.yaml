# A ladder for GPUs: five sizes at four lengths, for each of two objectives. Give it --data and --glue.
# The runs of a size share their stable phase. Afterwards, `paribus fit FOLDER` gives each objective's law.
version: 1
title: Scaling laws of masked and left-to-right pre-training
recipe: bert-base
settings:
  model: {norm: pre, position: rotary, dropout: 0, attention_dropout: 0}
  train: {batch_size: 512, seq_len: 128}
  optim: {schedule: wsd, warmup: 500, cooldown: 0.2, betas: [0.9, 0.98]}
vary:
  objective: [mlm, l2r]
  size:
    4x256: {model: {layers: 4, hidden: 256, heads: 4}}
    6x384: {model: {layers: 6, hidden: 384, heads: 6}}
    8x512: {model: {layers: 8, hidden: 512, heads: 8}}
    10x640: {model: {layers: 10, hidden: 640, heads: 10}}
    12x768: {model: {layers: 12, hidden: 768, heads: 12}}
  train.tokens: [3e8, 6e8, 1.2e9, 2.4e9]
tune: {rates: [2.5e-4, 5e-4, 1e-3, 2e-3], steps: 2000}
finetune:
  optim.lr: [2e-4, 1e-4, 3e-5]
  train.batch_size: 32
  seed: [1, 41]
  train.max_rows: 50000
tasks: [mnli, qnli, sst2, stsb]
