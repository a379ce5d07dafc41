version: 1
train: pets.csv
dev: pets.csv
text: text
label: label
labels: [cat, dog]
metric: accuracy
