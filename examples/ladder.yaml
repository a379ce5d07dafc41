# A ladder for a CPU: four sizes at four lengths, for two objectives. docs/scaling.md has its results.
title: A small ladder on Wikipedia
recipe: micro.yaml
corpus: {inputs: ../datasets/wikipedia, train_vocab: 2048}
vary:
  objective: [mlm, l2r]
  size:
    2x32: {model: {layers: 2, hidden: 32, heads: 1}}
    2x64: {model: {layers: 2, hidden: 64, heads: 2}}
    3x96: {model: {layers: 3, hidden: 96, heads: 3}}
    4x128: {model: {layers: 4, hidden: 128, heads: 4}}
  train.tokens: [1e6, 1.6e6, 2.5e6, 4e6]
finetune: {optim.lr: 3e-3, train.batch_size: 32, seed: 1, train.max_rows: 2000, train.epochs: 2}
tasks: pos.yaml
plot: [flops, tokens]
