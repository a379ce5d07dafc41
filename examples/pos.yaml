# Part-of-speech tags of the English Web Treebank. docs/tutorial.md says where to get the files.
level: word
train: ../datasets/ud-ewt/en_ewt-ud-train.conllu
dev: ../datasets/ud-ewt/en_ewt-ud-dev.conllu
metric: accuracy
