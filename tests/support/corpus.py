"""Small synthetic corpora that need no network."""

import json
import random
import tempfile
from pathlib import Path

import numpy as np

from paribus.data.prepare.preparation import prepare

CONSONANTS = "bdfgklmnprstvz"
WORDS = [first + "aeiou"[i % 5] + last + "u" for i, first in enumerate(CONSONANTS) for last in CONSONANTS]
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]


def make_documents(documents=60, seed=0):
    """Lists of sentences. A word nearly always follows from its neighbour, so all three objectives can learn."""
    rng = random.Random(seed)

    def sentence():
        at, words = int(len(WORDS) * rng.random() ** 3), []  # uneven, so that frequencies alone lower the loss
        for _ in range(rng.randint(3, 14)):
            words.append(WORDS[at % len(WORDS)])
            at += 1 if rng.random() < 0.9 else 2
        return " ".join(words).capitalize() + "."

    return [[sentence() for _ in range(rng.choice([1, 2, 3, 5, 8, 13, 30]))] for _ in range(documents)]


def write_vocab(path, tokens=VOCAB):
    path.write_text("\n".join(tokens) + "\n", encoding="utf-8")
    return path


def json_lines(documents):
    return "".join(json.dumps({"id": i, "text": "\n".join(document)}) + "\n" for i, document in enumerate(documents))


def make_corpus(folder, *, documents=60, seed=0, validation=0.1, **options):
    """Prepare a corpus in `folder`, which must be new or empty. Every seed has the same vocabulary of 202."""
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text.jsonl")
        text.write_text(json_lines(make_documents(documents, seed)))
        vocab = write_vocab(Path(scratch, "vocab.txt"))
        return prepare([text], folder, tokenizer=str(vocab), validation=validation, **options)


def unigram_entropy(corpus):
    """The lowest loss on the validation text of a model that ignores context."""
    sequences = corpus.sequences("validation", 48)
    _, counts = np.unique(np.concatenate(sequences.take(np.arange(len(sequences)))), return_counts=True)
    shares = counts / counts.sum()
    return -(shares * np.log(shares)).sum()
