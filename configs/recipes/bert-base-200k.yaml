# The paper's short regime. Its rate decays to zero by step 200,000, so it is no checkpoint of the long run.
objective: mlm
model: {layers: 12, hidden: 768, heads: 12, dropout: 0.1, attention_dropout: 0.1}
train: {steps: 200000, batch_size: 256, seq_len: 512}
optim: {name: adamw, lr: 1e-4, warmup: 10000, betas: [0.9, 0.999], eps: 1e-6, weight_decay: 0.01, clip: 1.0}
