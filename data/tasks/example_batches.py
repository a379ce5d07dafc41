"""Tokenized examples, and their unpadded batches as a pure function of seed and step."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.batches import Batch, Step, Targets, Work, packed_batch
from paribus.data.loader.objectives.packed import Int32
from paribus.data.loader.order import check_share, share, shuffled
from paribus.data.tasks.examples import Examples
from paribus.data.tasks.word_windows import WordPlaces, in_windows
from paribus.data.tokenizer.tokenizer import Tokenizer

Int64 = NDArray[np.int64]

_CHUNK = 4096  # examples tokenized at once, since a list of ids takes ten times an array's memory
_NEXT_WINDOW = 1 << 40  # from one window's sample number to the next one's, beyond the samples of any run


@dataclass(frozen=True)
class PairFormat:
    separators: int = 1  # between the two texts
    has_segments: bool = True  # whether the second text is segment 1


BERT_PAIRS = PairFormat()


@dataclass(frozen=True)
class Encoded:
    """N sequences of T tokens in all, each `[CLS] a [SEP]` or `[CLS] a [SEP] b [SEP]`.

    An example is one sequence with one target. With `words`, it is a sentence's windows, and each word is a target.
    """

    tokens: Int32  # [T]
    starts: Int64  # [N]
    lengths: Int64  # [N]
    first_lengths: Int64  # [N], the tokens of segment 0
    labels: Targets | None  # of the targets
    fingerprint: str  # of the examples, the tokenizer and seq_len
    words: WordPlaces | None = None
    cut: int = 0  # examples that were longer than seq_len

    def __len__(self) -> int:
        """The examples."""
        return len(self.words.sentence_starts) - 1 if self.words else len(self.lengths)

    @property
    def work(self) -> Work:
        """Of one pass over all examples."""
        targets = len(self.words.firsts) if self.words else len(self)
        return Work(tokens=int(self.lengths.sum()), targets=targets, pairs=int(np.square(self.lengths).sum()))

    def sequences_of(self, examples: Int64) -> tuple[Int64, Int64]:
        """All of them in turn, and how many each example has."""
        return _members(examples, self.words.sentence_starts if self.words else None)

    def targets_of(self, sequences: Int64) -> tuple[Int64, Int64]:
        """All of them in turn, and how many each sequence has."""
        return _members(sequences, self.words.window_starts if self.words else None)


def _members(groups: Int64, starts: Int64 | None) -> tuple[Int64, Int64]:
    """Without `starts`, each group is its only member."""
    if starts is None:
        return groups, np.ones_like(groups)
    counts = starts[groups + 1] - starts[groups]
    return _ranges(starts[groups], counts), counts


def _ranges(starts: Int64, counts: Int64) -> Int64:
    """Laid end to end."""
    places: Int64 = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    return places


def encode(examples: Examples, tokenizer: Tokenizer, seq_len: int, pairs: PairFormat = BERT_PAIRS) -> Encoded:
    """The ids that Transformers gives with `truncation="longest_first"`, except that no text can forge a [SEP]."""
    width = 1 if examples.level == "word" else max(map(len, examples.texts), default=1)
    between = [tokenizer.sep] * pairs.separators * (width - 1)
    if seq_len < (least := width + len(between) + 2):
        raise DataError(f"A sequence length of {seq_len} leaves no room for text. This task needs {least}.")
    fingerprint = json_digest([examples.fingerprint, tokenizer.fingerprint, seq_len])
    if examples.level == "word":
        windows, sizes, words = in_windows(examples.texts, tokenizer, seq_len - 2)
        return Encoded(windows, np.cumsum(sizes) - sizes, sizes, sizes, examples.labels, fingerprint, words)
    chunks: list[Int32] = [np.empty(0, np.int32)]
    lengths: list[int] = []
    first_lengths: list[int] = []
    room, cut = seq_len - len(between) - 2, 0
    for start in range(0, len(examples), _CHUNK):
        texts = examples.texts[start : start + _CHUNK]
        ids = iter(tokenizer.encode(list(chain.from_iterable(texts))))
        tokens: list[int] = []
        for example in texts:
            whole = [next(ids) for _ in example]
            cut += sum(map(len, whole)) > room
            first, *second = _truncated(whole, room)
            sequence = [tokenizer.cls, *first, *between, *chain(*second), tokenizer.sep]
            tokens += sequence
            lengths.append(len(sequence))
            first_lengths.append(len(first) + 2 if pairs.has_segments else len(sequence))
        chunks.append(np.array(tokens, np.int32))
    sizes, firsts = np.array(lengths, np.int64), np.array(first_lengths, np.int64)
    return Encoded(
        np.concatenate(chunks), np.cumsum(sizes) - sizes, sizes, firsts, examples.labels, fingerprint, cut=cut
    )


def _truncated(texts: list[list[int]], room: int) -> list[list[int]]:
    """The shorter text keeps up to half the room and the longer the rest. Of equals, the second counts as longer."""
    if len(texts) == 1:
        return [texts[0][:room]]
    first, second = texts
    kept = min(len(first), len(second), room // 2)
    if len(first) > len(second):
        return [first[: room - kept], second[:kept]]
    return [first[:kept], second[: room - kept]]


def to_batch(encoded: Encoded, rows: Int64, samples: Int64 | None = None) -> Batch:
    """Those sequences in that order. Sample numbers, which key dropout, are the rows unless given."""
    lengths = encoded.lengths[rows]
    cu_seqlens = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    tokens, (places, counts) = encoded.tokens[_ranges(encoded.starts[rows], lengths)], encoded.targets_of(rows)
    targets = np.empty(0, np.int32) if encoded.labels is None else encoded.labels[places]
    batch = packed_batch(tokens, cu_seqlens, rows if samples is None else samples, np.arange(len(targets)), targets)
    if words := encoded.words:
        starts = np.repeat(cu_seqlens[:-1], counts)
        return replace(batch, target_rows=starts + words.firsts[places], last_rows=starts + words.lasts[places])
    in_second = batch.positions >= np.repeat(encoded.first_lengths[rows], lengths)
    return replace(batch, segments=in_second.astype(np.int32))


class ExampleBatches:
    """The steps of a fine-tuning run. Each epoch is its own permutation, and its last step takes what is left."""

    def __init__(
        self, encoded: Encoded, *, seed: int, batch_size: int, micro_batch_size: int, rank: int = 0, ranks: int = 1
    ) -> None:
        if not len(encoded):
            raise DataError("The task has no examples to train on.")
        check_share(micro_batch_size, rank, ranks)
        self._encoded, self._seed, self._batch_size = encoded, seed, batch_size
        self._share = micro_batch_size, rank, ranks
        self.steps_per_epoch = -(-len(encoded) // batch_size)

    def __getitem__(self, step: int) -> Step:
        if step < 0:
            raise IndexError(f"Steps count from 0; got {step}.")
        size = len(self._encoded)
        epoch, place = divmod(step, self.steps_per_epoch)
        samples = epoch * size + np.arange(place * self._batch_size, min((place + 1) * self._batch_size, size))
        rows, counts = self._encoded.sequences_of(shuffled(samples, size, self._seed))
        samples = np.repeat(samples, counts) + _NEXT_WINDOW * _ranges(np.zeros_like(counts), counts)
        lengths = self._encoded.lengths[rows]
        batches = [to_batch(self._encoded, rows[part], samples[part]) for part in share(lengths, *self._share)]
        return Step.of(batches, lengths, len(self._encoded.targets_of(rows)[0]))

    def order_hash(self) -> str:
        """Equal for two runs that see the same examples at every step."""
        first = shuffled(np.arange(1024), len(self._encoded), self._seed)  # shows a change in the shuffle itself
        return json_digest([self._encoded.fingerprint, self._seed, self._batch_size, first.tolist()])
