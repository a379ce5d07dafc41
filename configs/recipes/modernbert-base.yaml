# ModernBERT-Base on the paper's schedule, which is BERT's.
objective: mlm
model:
  layers: 22
  hidden: 768
  heads: 12
  intermediate: 1152
  positions: 8192
  norm: pre
  position: rotary
  mlp: geglu
  bias: false
  window: 64
  theta: 160000
  eps: 1e-5
  segments: 0
  pooling: mean
  pooler: gelu_norm
  dropout: 0
  attention_dropout: 0
train: {steps: 1000000, batch_size: 256, seq_len: 512}
optim: {name: adamw, lr: 1e-4, warmup: 10000, betas: [0.9, 0.999], eps: 1e-6, weight_decay: 0.01, clip: 1.0}
