"""Inputs as other programs write them, and what a corpus stored of them."""

import json
import struct
from itertools import accumulate, chain

import numpy as np
import tokenizers

from tests.support.corpus import make_documents

DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 7: "<f4", 8: "<u2"}


def write_pair(prefix, documents, code=8):
    """Documents are lists of sequences of ids. Returns the index's path."""
    sequences = list(chain(*documents))
    tokens, lengths = np.array(list(chain(*sequences)), DTYPES[code]), list(map(len, sequences))
    pointers = [start * tokens.itemsize for start in accumulate(lengths, initial=0)][:-1]
    starts = list(accumulate(map(len, documents), initial=0))
    layout = f"<9sQBQQ{len(lengths)}i{len(lengths)}q{len(starts)}q"
    index = struct.pack(layout, b"MMIDIDX", 1, code, len(lengths), len(starts), *lengths, *pointers, *starts)
    prefix.with_name(f"{prefix.name}.bin").write_bytes(tokens.tobytes())
    prefix.with_name(f"{prefix.name}.idx").write_bytes(index)
    return prefix.with_name(f"{prefix.name}.idx")


def write_gpt2_files(folder, prefix=""):
    """A vocab.json that ends in <|endoftext|>, and its merges.txt. Returns the tokenizer that they came from."""
    original = tokenizers.ByteLevelBPETokenizer()
    original.train_from_iterator(chain(*make_documents(20)), vocab_size=300, show_progress=False)
    original.save_model(str(folder), prefix.removesuffix("-") or None)
    (folder / f"{prefix}vocab.json").write_text(json.dumps({**original.get_vocab(), "<|endoftext|>": 300}))
    return original


def stored(corpus, split="train"):
    return [document.tolist() for document in corpus.sequences(split, 1 << 16)]


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}
