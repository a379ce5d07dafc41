recipe: micro.yaml
corpus: {inputs: [../datasets/wikipedia, ../datasets/books], train_vocab: 4096, cased: true}
settings: {train.flops: 1.2e13}
systems: {No pre-training: {train.steps: 0}, Masked: {objective: mlm}, Left to right: {objective: l2r},
  Right to left: {objective: r2l}, ELECTRA: {objective: electra}, GPT-BERT: {objective: {mntp: 15, l2r: 1}}}
vary: {seed: [0, 1, 2]}
tune: {rates: [1.5e-3, 3e-3, 6e-3], steps: 300}
finetune: {optim.lr: [1e-3, 3e-3], train.batch_size: 32, seed: 1, train.max_rows: 4000, train.epochs: 3}
tasks: [pos.yaml, entities.yaml, sst2]
pairs: ../datasets/blimp
