"""Toy tasks for the demo. A program makes their labels from the demo's own corpus, so they measure little."""

import csv
import json
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

ROWS = {"train": 2400, "dev": 600}
TOPICS = 8

_SENTENCE = re.compile(r"(?<![^.\n] )(?<!\S)[A-Z][^.\n]{30,160}\.(?!\S)")

Documents = Sequence[Sequence[str]]
Example = tuple[str, ...]  # one text or two, and a label


def write_demo_tasks(corpus: Path, folder: Path) -> None:
    """Write NAME.yaml and its CSV files for each task. No sentence is in both splits."""
    seen: set[str] = set()
    documents = []
    for line in corpus.read_text(encoding="utf-8").splitlines():
        sentences = [text for text in dict.fromkeys(_SENTENCE.findall(json.loads(line)["text"])) if text not in seen]
        seen.update(sentences)
        documents.append(sentences)
    documents = sorted((sentences for sentences in documents if len(sentences) >= 10), key=len, reverse=True)
    splits = {
        "train": [[text for at, text in enumerate(sentences) if at % 5] for sentences in documents],
        "dev": [sentences[::5] for sentences in documents],
    }
    for name, (make, keys) in TASKS.items():
        for split, rows in ROWS.items():
            rng = random.Random(f"{name} {split}")
            examples = dict.fromkeys(make(splits[split], rng) for _ in range(rows))
            with (folder / f"{name}-{split}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("text", "label"), *examples])
        files = {split: f"{name}-{split}.csv" for split in ROWS}
        description = {"version": 1, **files, "text": "text", "label": "label", **keys}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(description, sort_keys=False), encoding="utf-8")


def _topic(documents: Documents, rng: random.Random) -> Example:
    """Which of the largest documents is the sentence from?"""
    index = rng.randrange(TOPICS)
    return rng.choice(documents[index]), f"document-{index}"


def _order(documents: Documents, rng: random.Random) -> Example:
    """Have the inner words been shuffled?"""
    first, *inner, last = _sentence(documents, rng).split(" ")
    if is_shuffled := rng.random() < 0.5:
        rng.shuffle(inner)
    return " ".join([first, *inner, last]), "shuffled" if is_shuffled else "intact"


def _noise(documents: Documents, rng: random.Random) -> Example:
    """What share of the words come from other sentences?"""
    words, rate = _sentence(documents, rng).split(), rng.random() ** 2
    foreign = [rng.random() < rate for _ in words]
    mixed = [
        rng.choice(_sentence(documents, rng).split()) if swap else word
        for word, swap in zip(words, foreign, strict=True)
    ]
    return " ".join(mixed), f"{sum(foreign) / len(words):.3f}"


def _sentence(documents: Documents, rng: random.Random) -> str:
    while len((text := rng.choice(rng.choices(documents, [len(each) for each in documents])[0])).split()) < 6:
        pass
    return text


TASKS: dict[str, tuple[Callable[[Documents, random.Random], Example], dict[str, object]]] = {
    "generated-topic": (_topic, {"labels": [f"document-{index}" for index in range(TOPICS)], "metric": "accuracy"}),
    "generated-order": (_order, {"labels": ["intact", "shuffled"], "metric": "accuracy"}),
    "generated-noise": (_noise, {"range": [0, 1], "metric": "spearman"}),
}
