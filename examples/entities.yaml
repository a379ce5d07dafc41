# Named entities of WNUT 2017. docs/tutorial.md says where to get the files.
level: word
train: ../datasets/wnut17/wnut17train.conll
dev: ../datasets/wnut17/emerging.dev.conll
metric: span_f1
