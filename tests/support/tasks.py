"""Small synthetic tasks, in the words of the synthetic corpus. Each class has its own words, so a tiny model learns."""

import csv
import random

import yaml

from paribus.data.tasks.catalog import GLUE
from tests.support.corpus import WORDS

_NLI = "index promptID pairID genre sentence1_binary_parse sentence2_binary_parse sentence1_parse sentence2_parse"
_MRPC = ["#1 ID", "#2 ID", "#1 String", "#2 String"]
_STSB = "index genre filename year old_index source1 source2 sentence1 sentence2"
# The columns of the original files: with labels, and without.
LAYOUTS = {
    "cola": ("source label mark sentence", "index sentence"),
    "sst2": ("sentence label", "index sentence"),
    "mrpc": (["Quality", *_MRPC], ["index", *_MRPC]),
    "stsb": (f"{_STSB} score", _STSB),
    "qqp": ("id qid1 qid2 question1 question2 is_duplicate", "id question1 question2"),
    "mnli": (f"{_NLI} sentence1 sentence2 label1 gold_label", f"{_NLI} sentence1 sentence2"),
    "qnli": ("index question sentence label", "index question sentence"),
    "rte": ("index sentence1 sentence2 label", "index sentence1 sentence2"),
    "wnli": ("index sentence1 sentence2 label", "index sentence1 sentence2"),
}
TAGS = ("O", "B-person", "I-person", "B-place")
SCORES = ("0.000", "1.250", "2.500", "3.750", "5.000")


def make_rows(rows, texts, labels, seed):
    """Tuples of `texts` sentences and a label. The classes are balanced."""
    rng = random.Random(seed)
    classes = [row % len(labels) for row in range(rows)]
    rng.shuffle(classes)

    def sentence(index):
        return " ".join(rng.choices(WORDS[4 * index : 4 * index + 4], k=rng.randint(2, 7))).capitalize() + "."

    return [(*(sentence(index) for _ in range(texts)), labels[index]) for index in classes]


def write_glue(folder, tasks=tuple(GLUE), rows=64):
    """Every split of each task, `rows` rows each, laid out as GLUE is distributed."""
    for task in (GLUE[name] for name in tasks):
        for split in task.splits:
            stem = f"{split}_matched" if task.name == "mnli" and split in ("dev", "test") else split
            path = folder / ("diagnostic/diagnostic.tsv" if split == "ax" else f"{task.title}/{stem}.tsv")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_original_tsv(task, split, rows), encoding="utf-8")
    return folder


def _original_tsv(task, split, rows):
    labelled = split.startswith(("train", "dev"))
    header = LAYOUTS["rte" if split == "ax" else task.name][not labelled]
    header = header.split() if isinstance(header, str) else header
    names = [column[0] for column in (*task.text_columns, task.label_column)]
    lines = [] if task.name == "cola" and labelled else [header]
    for index, row in enumerate(make_rows(rows, len(names) - 1, task.labels or SCORES, f"{task.name} {split}")):
        cells = {"index": str(index), "id": str(index), "mark": "", **dict(zip(names, row, strict=True))}
        lines.append([cells.get(name, "x") for name in header])
    return "".join("\t".join(line) + "\n" for line in lines)


def write_own_task(
    folder, name="reviews", *, labels=("bad", "fair", "good"), scores=SCORES, pair=False, rows=64, test=True, **keys
):
    """Write NAME.yaml and its CSV files, and return its path. No labels make it regression. `keys` go in the YAML."""
    folder.mkdir(parents=True, exist_ok=True)
    text = ["title", "body"] if pair else ["body"]
    files = {split: f"{name}-{split}.csv" for split in ("train", "dev", "test") if test or split != "test"}
    for split, file in files.items():
        table = [(*text, "stars"), *make_rows(rows, len(text), labels or scores, f"{name} {split}")]
        with (folder / file).open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(row[:-1] if split == "test" else row for row in table)
    kind = {"labels": list(labels), "metric": "accuracy"} if labels else {"range": [0, 5], "metric": "spearman"}
    description = {"version": 1, **files, "text": text, "label": "stars", **kind, **keys}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(description, sort_keys=False, default_flow_style=None), encoding="utf-8")
    return path


def make_sentences(count, seed):
    """Lists of (word, tag). Each tag has its own four words, and the synthetic vocabulary cuts `babu.` in two."""
    rng = random.Random(seed)

    def tagged(index):
        return rng.choice(WORDS[4 * index : 4 * index + 4]) + "." * (rng.random() < 0.2), TAGS[index]

    phrases = [[0], [0], [1], [1, 2], [3]]
    return [
        [tagged(index) for each in rng.choices(phrases, k=rng.randint(1, 6)) for index in each] for _ in range(count)
    ]


def write_word_task(folder, name="entities", *, metric="span_f1", sentences=64, test=True, **keys):
    """Write NAME.yaml and its CoNLL files, and return its path. `keys` go in the YAML."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {split: f"{name}-{split}.conll" for split in ("train", "dev", "test") if test or split != "test"}
    for split, file in files.items():
        made = make_sentences(sentences, f"{name} {split}")
        (folder / file).write_text("".join("".join(f"{word}\t{tag}\n" for word, tag in each) + "\n" for each in made))
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"level": "word", **files, "metric": metric, **keys}, sort_keys=False))
    return path
