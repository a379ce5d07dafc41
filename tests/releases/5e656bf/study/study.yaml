version: 1
recipe: bert-tiny
settings:
  objective: l2r
  model: {layers: 1, hidden: 4, heads: 1, positions: 8}
  train: {steps: 2, batch_size: 2, seq_len: 8, precision: fp32}
  runtime.device: cpu
systems:
  L2R: {}
tune: {rates: [0.1, 0.01], steps: 1}
finetune: {optim.lr: 0.1, train.batch_size: 2, seed: [1, 2], train.seq_len: 8, train.epochs: 1}
tasks: [pets.yaml]
