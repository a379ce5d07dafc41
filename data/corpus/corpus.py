"""A prepared corpus, opened for reading."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from paribus.data.corpus.manifest import MANIFEST, PROGRESS, Manifest, ShardEntry, Split, content_fingerprint
from paribus.data.corpus.sequences import INDEX_VERSION, MAX_SEQ_LEN, Sequences, cached_offsets, sequence_offsets
from paribus.data.corpus.shards import Shard, damaged
from paribus.data.io.errors import DataError
from paribus.data.io.files import file_digest, json_digest
from paribus.data.tokenizer.tokenizer import CONFIG, DEFINITION, Tokenizer


@dataclass(frozen=True)
class Corpus:
    path: Path
    manifest: Manifest
    tokenizer: Tokenizer
    _opened: dict[str, Shard]  # by name; stamped before `verify` reads them, so that no later change goes unseen

    @classmethod
    def open(cls, path: Path) -> Corpus:
        """Check all that can be checked without reading the shards through."""
        if not (path / MANIFEST).is_file():
            if (path / PROGRESS).is_file():
                raise DataError(f"{path} is an unfinished corpus. Run the same `paribus prepare` again to finish it.")
            found = f"has no {MANIFEST}" if path.exists() else "does not exist"
            raise DataError(f"{path} {found}. Give a folder made by `paribus prepare INPUT --out FOLDER`.")
        manifest = Manifest.read(path / MANIFEST)
        if manifest.fingerprint != content_fingerprint(manifest.tokenizer, manifest.shards):
            raise damaged(path / MANIFEST, "its fingerprint does not match its shards")
        _check(path / DEFINITION, manifest.tokenizer.definition_sha256)
        _check(path / CONFIG, manifest.tokenizer.config_sha256)
        return cls(path, manifest, Tokenizer.load(path), {entry.name: _open(path, entry) for entry in manifest.shards})

    @property
    def fingerprint(self) -> str:
        """Depends on the vocabulary and the shards, and not on where they are or came from."""
        return self.manifest.fingerprint

    @property
    def documents(self) -> int:
        return sum(entry.documents for entry in self.manifest.shards)

    @property
    def tokens(self) -> int:
        return sum(entry.tokens for entry in self.manifest.shards)

    def shards(self, split: Split) -> list[ShardEntry]:
        return [entry for entry in self.manifest.shards if entry.split == split]

    def verify(self, split: Split | None = None, *, with_other_ranks: bool = False) -> None:
        """Read every shard, or those of one split, and compare its checksums.

        `with_other_ranks` is for a call that all ranks make before they meet. Those of a machine share the shards out.
        Each machine reads all, since it may have a copy of its own.
        """
        rank, ranks = _place_on_machine() if with_other_ranks else (0, 1)
        entries = self.shards(split) if split else self.manifest.shards
        for entry in sorted(entries, key=lambda entry: -entry.tokens)[rank::ranks]:
            _check(self.path / f"{entry.name}.idx", entry.idx_sha256)
            _check(self.path / f"{entry.name}.bin", entry.bin_sha256)

    def sequences(self, split: Split, seq_len: int) -> Sequences:
        """The split's sequences of at most `seq_len` tokens with [CLS] and [SEP]. Builds their index on first use."""
        if not 3 <= seq_len <= MAX_SEQ_LEN:
            raise DataError(f"The sequence length is {seq_len}. It must be from 3 to {MAX_SEQ_LEN:,}.")
        fingerprint = json_digest([self.fingerprint, split, seq_len, INDEX_VERSION])
        index = cached_offsets(
            self.path / "sequences",
            f"{split}-{seq_len}",
            fingerprint,
            lambda: sequence_offsets(self._with_verified_index(split), room=seq_len - 2),
        )
        return Sequences([self._opened[entry.name] for entry in self.shards(split)], index, fingerprint)

    def _with_verified_index(self, split: Split) -> Iterator[Shard]:
        for entry in self.shards(split):
            _check(self.path / f"{entry.name}.idx", entry.idx_sha256)
            yield self._opened[entry.name]


def _place_on_machine() -> tuple[int, int]:
    """This process's number among the ranks that torchrun started here, and their count."""
    if not all(name in os.environ for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")):
        return 0, 1
    return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])


def _open(folder: Path, entry: ShardEntry) -> Shard:
    shard = Shard.open(folder / entry.name)
    if (shard.documents, shard.tokens) != (entry.documents, entry.tokens):
        raise damaged(folder / f"{entry.name}.idx", "its counts differ from the manifest's")
    return shard


def _check(path: Path, sha256: str) -> None:
    try:
        digest = file_digest(path)
    except OSError as error:
        raise damaged(path, str(error.strerror).lower()) from error
    if digest != sha256:
        raise damaged(path, "its checksum differs from the manifest's")
