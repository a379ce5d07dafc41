# BERT-Large on the paper's schedule.
objective: mlm
model: {layers: 24, hidden: 1024, heads: 16, dropout: 0.1, attention_dropout: 0.1}
train: {steps: 1000000, batch_size: 256, seq_len: 512}
optim: {name: adamw, lr: 1e-4, warmup: 10000, betas: [0.9, 0.999], eps: 1e-6, weight_decay: 0.01, clip: 1.0}
