# Small enough for a laptop.
objective: mlm
model: {layers: 2, hidden: 128, heads: 2}
train: {steps: 10000, batch_size: 32, seq_len: 128}
optim: {lr: 1e-3, warmup: 0.1}
runtime: {validate_every: 1000, checkpoint_every: 1000}
