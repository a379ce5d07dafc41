objective: r2l
model: {layers: 1, hidden: 4, heads: 1, positions: 8}
train: {steps: 4, batch_size: 2, seq_len: 8, precision: fp32}
optim: {lr: 0.1, warmup: 0}
runtime: {device: cpu, log_every: 1}
