# A recipe for a model that learns something in minutes on one CPU core.
# Under global attention alone, a masked model this small spends most of so short a run on a plateau. Hence the window.
model: {layers: 3, hidden: 96, heads: 3, norm: pre, position: rotary, window: 4, dropout: 0, attention_dropout: 0}
mask.rate: 0.3
train: {batch_size: 16, seq_len: 128, steps: 2000}
optim: {lr: 3e-3, warmup: 100, schedule: wsd, cooldown: 0.2, betas: [0.9, 0.98], eps: 1e-8}
runtime: {validate_every: 0, checkpoint_every: 1000, keep_checkpoints: 1}
