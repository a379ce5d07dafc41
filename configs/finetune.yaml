# Where `paribus finetune` starts from. The models that it is given decide the shape and the objective.
train: {epochs: 4, batch_size: 32, seq_len: 128}
optim: {lr: 2e-5, warmup: 0.1}
runtime: {keep_checkpoints: 2}
