"""Megatron's indexed format: bare tokens in NAME.bin, and where sentences and documents lie in NAME.idx."""

import os
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.stamps import Stamp
from paribus.data.io.errors import DataError
from paribus.data.io.files import atomic_write

MAGIC = b"MMIDIDX\0\0"
VERSION = 1
HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype code, sentences, documents + 1
DTYPES: dict[int, np.dtype[Any]] = {8: np.dtype("<u2"), 4: np.dtype("<i4")}


class ShardWriter:
    """Streams tokens to disk. The pair of files is a shard only after `finish`."""

    def __init__(self, prefix: Path, vocabulary_size: int) -> None:
        self.prefix = prefix
        self.documents = self.tokens = 0
        self._code = 8 if vocabulary_size <= 1 << 16 else 4
        self._lengths, self._starts = array("i"), array("q")
        self._file = prefix.with_suffix(".bin").open("wb")

    def start_document(self) -> None:
        self._starts.append(len(self._lengths))
        self.documents += 1

    def write(self, tokens: NDArray[np.int32], lengths: list[int]) -> None:
        """Add sentences of these `lengths` to the current document."""
        self._file.write(tokens.astype(DTYPES[self._code]).tobytes())
        self._lengths.extend(lengths)
        self.tokens += len(tokens)

    def finish(self) -> None:
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        lengths = np.asarray(self._lengths, dtype="<i4")
        pointers = lengths.astype("<i8")  # in place from here on, since this sets the peak memory of `prepare`
        np.cumsum(pointers, out=pointers)
        pointers -= lengths
        pointers *= DTYPES[self._code].itemsize
        with atomic_write(self.prefix.with_suffix(".idx")) as file:
            file.write(HEADER.pack(MAGIC, VERSION, self._code, len(lengths), self.documents + 1))
            for part in (lengths, pointers, np.append(self._starts, len(lengths)).astype("<i8")):
                file.write(part.data)

    def close(self) -> None:
        self._file.close()


@dataclass(frozen=True)
class Shard:
    prefix: Path
    dtype: np.dtype[Any]
    sentences: int
    documents: int
    tokens: int
    stamp: Stamp  # of the tokens' file

    @classmethod
    def open(cls, prefix: Path) -> "Shard":
        """Check the header against the sizes of both files, in constant time."""
        idx, bin_ = prefix.with_suffix(".idx"), prefix.with_suffix(".bin")
        try:
            with idx.open("rb") as file:
                magic, version, code, sentences, boundaries = HEADER.unpack(file.read(HEADER.size))
                if magic != MAGIC or version != VERSION or code not in DTYPES or not sentences:
                    raise damaged(idx, "its header is not that of a shard")
                if idx.stat().st_size != HEADER.size + 12 * sentences + 8 * boundaries:
                    raise damaged(idx, "its size does not match its header")
                file.seek(HEADER.size + 4 * (sentences - 1))
                (last_length,) = struct.unpack("<i", file.read(4))
                file.seek(HEADER.size + 12 * sentences - 8)
                (last_pointer,) = struct.unpack("<q", file.read(8))
            stamp = Stamp.of(bin_)
        except struct.error as error:
            raise damaged(idx, "it is cut short") from error
        except OSError as error:
            raise damaged(Path(error.filename or idx), str(error.strerror).lower()) from error
        dtype = DTYPES[code]
        if stamp.size != (expected := last_pointer + last_length * dtype.itemsize):
            raise damaged(bin_, f"it has {stamp.size:,} bytes where its index says {expected:,}")
        return cls(prefix, dtype, sentences, boundaries - 1, stamp.size // dtype.itemsize, stamp)

    def map_tokens(self) -> NDArray[np.integer]:
        self.stamp.check()
        # A plain array: slicing an np.memmap takes ten times as long.
        return np.asarray(np.memmap(self.prefix.with_suffix(".bin"), self.dtype, "r", shape=(self.tokens,)))

    def boundaries(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The token offsets at which sentences start, and those at which documents do. Both end with `tokens`."""
        idx = self.prefix.with_suffix(".idx")
        lengths = np.fromfile(idx, "<i4", self.sentences, offset=HEADER.size)
        documents = np.fromfile(idx, "<i8", offset=HEADER.size + 12 * self.sentences)
        sentences = np.concatenate([[0], lengths], dtype=np.int64)
        np.cumsum(sentences, out=sentences)  # in place, so as to need no more memory than writing the index did
        if lengths.min() < 0 or sentences[-1] != self.tokens:
            raise damaged(idx, "its sentences do not add up to the tokens")
        if documents[:1].tolist() != [0] or documents[-1] != self.sentences or (documents[1:] < documents[:-1]).any():
            raise damaged(idx, "its documents do not add up to the sentences")
        return sentences, sentences[documents]


def damaged(path: Path, reason: str) -> DataError:
    return DataError(f"{path} is damaged: {reason}. Copy the corpus again, or prepare it again in a new folder.")
