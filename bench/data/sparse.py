"""A corpus of any size that takes little room: its tokens are holes in sparse files, and read as zeros."""

import os
import shutil
from pathlib import Path

import numpy as np

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.manifest import MANIFEST, ShardEntry, content_fingerprint
from paribus.data.corpus.shards import ShardWriter
from paribus.data.io.files import file_digest

_SEQUENCE_TOKENS, _SEQUENCES_IN_A_DOCUMENT = 256, 4  # Wikipedia's sequences of up to 512 average 257


def sparse_corpus(like: Corpus, out: Path, tokens: int) -> Corpus:
    """At least `tokens`, in shards of `like`'s size and with its tokenizer. Each sentence makes one sequence."""
    shards = -(-tokens // like.manifest.recipe.shard_tokens)
    documents = -(-tokens // (shards * _SEQUENCE_TOKENS * _SEQUENCES_IN_A_DOCUMENT))
    shutil.copytree(like.path, out, ignore=shutil.ignore_patterns("*.bin", "*.idx", "sequences"))
    first = out / "train-00000"
    writer = ShardWriter(first, like.tokenizer.size)
    for _ in range(documents):
        writer.start_document()
        writer.write(np.empty(0, np.int32), [_SEQUENCE_TOKENS] * _SEQUENCES_IN_A_DOCUMENT)
    writer.finish()

    each, names = documents * _SEQUENCES_IN_A_DOCUMENT * _SEQUENCE_TOKENS, [f"train-{n:05}" for n in range(shards)]
    for name in names:
        (out / f"{name}.bin").touch()
        os.truncate(out / f"{name}.bin", each * (2 if like.tokenizer.size <= 1 << 16 else 4))
        if name != first.name:
            shutil.copyfile(first.with_suffix(".idx"), out / f"{name}.idx")
    digests = {f"{kind}_sha256": file_digest(first.with_suffix(f".{kind}")) for kind in ("bin", "idx")}
    entries = [ShardEntry(name=name, split="train", documents=documents, tokens=each, **digests) for name in names]
    fingerprint = content_fingerprint(like.manifest.tokenizer, entries)
    like.manifest.model_copy(update={"shards": entries, "fingerprint": fingerprint}).write(out / MANIFEST)
    return Corpus.open(out)
