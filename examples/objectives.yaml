# paribus study examples/objectives.yaml --plugin examples/rare.py --data corpus --glue glue --out runs/objectives
version: 1
title: Ten objectives at equal FLOPs
recipe: bert-tiny
settings:
  train: {flops: 1e14, seq_len: 64}
  optim: {schedule: wsd, warmup: 200}  # so the causal phase of "Causal, then masked" is that of L2R, and is trained once
systems:
  MLM 15%: {objective: mlm}
  MLM 40%: {objective: mlm, mask.rate: 0.4}
  Spans: {objective: mlm, mask.unit: span}
  L2R: {objective: l2r}
  Prefix LM: {objective: prefix}
  GPT-BERT: {objective: {mntp: 15, l2r: 1}}
  Causal, then masked: {objective: mlm, earlier_phases: {l2r: 0.25}}
  Diffusion: {objective: diffusion}
  ELECTRA: {objective: electra}
  Rare tokens: {objective: rare}
finetune:
  optim.lr: 3e-4
  train.batch_size: 32
  seed: [1, 41, 386]
  train.epochs: 3
  train.max_rows: 2000
tasks: [mnli, qqp, sst2]
