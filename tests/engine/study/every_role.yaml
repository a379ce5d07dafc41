# Settings of each role, to see which of them name a unit.
recipe: bert-tiny
settings:
  train: {precision: bf16, attention: sdpa, share: 0.5}
  optim: {name: lamb, betas: [0.8, 0.9], warmup: 10000}
  runtime: {log_every: 3, backend: reference}
systems:
  A: {}
  B: {train.precision: fp16, train.epochs: 2, model.intermediate: 64, optim.lr: 1e-2}
  C: {finetune.train.precision: fp32, finetune.optim.lr: [1e-3], finetune.train.max_rows: 1}
  D: {joint: [A, {objective: r2l, seed: +2}], finetune.model.combine: concatenation}
tune: {rates: [1e-3, 1e-4], steps: 5}
finetune: {model.dropout: 0, seed: [5, 6]}
