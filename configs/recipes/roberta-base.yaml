# RoBERTa-Base on the paper's schedule, which is BERT's.
objective: mlm
model: {layers: 12, hidden: 768, heads: 12, eps: 1e-5, segments: 1, separators: 2, pooler: dropout_tanh}
train: {steps: 1000000, batch_size: 256, seq_len: 512}
optim: {name: adamw, lr: 1e-4, warmup: 10000, betas: [0.9, 0.999], eps: 1e-6, weight_decay: 0.01, clip: 1.0}
