"""Unpadded batches, as a pure function of seed and step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.sequences import Sequences
from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.hashing import Keys, Stream, stream_keys
from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking
from paribus.data.loader.objectives.objective import Totals
from paribus.data.loader.objectives.packed import Float32, Int32, Packed
from paribus.data.loader.order import check_share, share, shuffled
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.data.tokenizer.vocabulary import Vocabulary

NO_SEQUENCES = "The corpus has no sequences to train on. Prepare it from more text."
_POSED = ("weights", "prefixes", "draws", "token_weights")
OPTIONAL = (*_POSED, "last_rows")  # of a batch's arrays

Text = NDArray[np.integer]  # the tokens between [CLS] and [SEP]
Targets = Int32 | NDArray[np.float32]  # tokens or classes, or a regression task's scores


@dataclass(frozen=True)
class Batch:
    """One micro-batch of S sequences, with T tokens and N targets in all."""

    tokens: Int32  # [T]
    positions: Int32  # [T]
    segments: Int32  # [T]
    cu_seqlens: Int32  # [S + 1]
    keys: Keys  # [S], for dropout; distinct for each sample of a run
    target_rows: NDArray[np.int64]  # [N], ascending rows of `tokens`; for labels on whole examples, sequences
    targets: Targets  # [N]
    # As in `Exercise`.
    weights: Float32 = field(default_factory=lambda: np.empty(0, np.float32))
    prefixes: Int32 = field(default_factory=lambda: np.empty(0, np.int32))
    draws: Float32 = field(default_factory=lambda: np.empty(0, np.float32))
    token_weights: Float32 = field(default_factory=lambda: np.empty(0, np.float32))
    # [N], for labels on words: the row of each word's last token. `target_rows` has that of its first.
    last_rows: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Batch:
        """Whole sequences, [CLS] and [SEP] included, with no targets."""
        tokens = np.array([token for sequence in sequences for token in sequence], dtype=np.int32)
        cu_seqlens = _offsets([len(sequence) for sequence in sequences])
        return packed_batch(tokens, cu_seqlens, np.arange(len(sequences)), np.empty(0, np.int64), np.empty(0, np.int32))

    @classmethod
    def idle(cls) -> Batch:
        """Something for a rank with no work to run, so that it still joins the step's collectives."""
        return cls.of([[0, 0]])


@dataclass(frozen=True, kw_only=True)
class Work:
    """The size of some training, over all ranks."""

    tokens: int = 0  # [CLS] and [SEP] included
    targets: int = 0
    pairs: int = 0  # of tokens in one sequence: the sum of the squared lengths


@dataclass(frozen=True)
class Step(Work):
    micro_batches: list[Batch]  # this rank's; never empty
    totals: Totals | None = None  # without them, each target counts once

    @property
    def divisor(self) -> int:
        """Of the summed loss."""
        return max(self.totals.divisor if self.totals else self.targets, 1)

    def mean_losses(self, sums: Sequence[float]) -> tuple[float, dict[str, float]]:
        """From what a model gave for all micro-batches: the loss, and that of each part which the step has."""
        parts = zip(self.totals.parts if self.totals else (), sums, strict=False)
        means = {part.name: value / self.divisor / part.share for part, value in parts if part.share}
        return sum(sums) / self.divisor, means

    @classmethod
    def of(cls, micro_batches: list[Batch], lengths: NDArray[np.int64], targets: int) -> Step:
        """`lengths` and `targets` are those of all ranks."""
        tokens, pairs = int(lengths.sum()), int(np.square(lengths).sum())
        return cls(micro_batches or [Batch.idle()], tokens=tokens, targets=targets, pairs=pairs)


def make_batch(
    texts: Sequence[Text],
    vocabulary: Vocabulary,
    objective: ObjectiveName,
    *,
    seed: int = 0,
    samples: NDArray[np.int64] | None = None,
    stream: Stream = Stream.MASKS,
    masking: Masking = BERT_MASKING,
) -> Batch:
    """Some texts as a whole step. Sample numbers count from 0 unless given."""
    samples = np.arange(len(texts)) if samples is None else samples
    return RankShare(vocabulary, objective, len(texts)).step(texts, samples, seed, stream, masking).micro_batches[0]


class TrainingBatches:
    """The steps of a run. What a step holds does not depend on the ranks or the micro-batch size."""

    def __init__(
        self,
        sequences: Sequences,
        tokenizer: Tokenizer,
        objective: ObjectiveName,
        *,
        seed: int,
        batch_size: int,
        micro_batch_size: int,
        rank: int = 0,
        ranks: int = 1,
        masking_at: Callable[[int], Masking] = lambda _: BERT_MASKING,
        phase_at: Callable[[int], ObjectiveName | None] = lambda _: None,
    ) -> None:
        if not len(sequences):
            raise DataError(NO_SEQUENCES)
        self._sequences, self._seed, self._batch_size = sequences, seed, batch_size
        self._masking_at, self._phase_at = masking_at, phase_at
        self._share = RankShare(tokenizer.vocabulary, objective, micro_batch_size, rank, ranks)

    def __getitem__(self, step: int) -> Step:
        if step < 0:
            raise IndexError(f"Steps count from 0; got {step}.")
        samples = step * self._batch_size + np.arange(self._batch_size)
        texts = self._sequences.take(shuffled(samples, len(self._sequences), self._seed))
        return self._share.step(texts, samples, self._seed, Stream.MASKS, self._masking_at(step), self._phase_at(step))

    def order_hash(self) -> str:
        """Equal for two runs that see the same sequences at every step."""
        first = shuffled(np.arange(1024), len(self._sequences), self._seed)  # shows a change in the shuffle itself
        return json_digest([self._sequences.fingerprint, self._seed, self._batch_size, first.tolist()])


def validation_step(
    sequences: Sequences,
    tokenizer: Tokenizer,
    objective: ObjectiveName,
    *,
    limit: int,
    micro_batch_size: int,
    rank: int = 0,
    ranks: int = 1,
    masking: Masking = BERT_MASKING,
    phase: ObjectiveName | None = None,
) -> Step:
    """At most `limit` evenly spaced sequences, with the same masks in every run."""
    count = min(limit, len(sequences))
    rows = np.arange(count) * len(sequences) // max(count, 1)
    mine = RankShare(tokenizer.vocabulary, objective, micro_batch_size, rank, ranks)
    return mine.step(sequences.take(rows), rows, 0, Stream.VALIDATION, masking, phase)


@dataclass(frozen=True)
class RankShare:
    """One rank's share of a step."""

    vocabulary: Vocabulary
    objective: ObjectiveName  # the model's own
    micro_batch_size: int
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        check_share(self.micro_batch_size, self.rank, self.ranks)

    def step(
        self,
        texts: Sequence[Text],
        samples: NDArray[np.int64],
        seed: int,
        stream: Stream,
        masking: Masking,
        phase: ObjectiveName | None = None,
    ) -> Step:
        """Put each text between [CLS] and [SEP], and apply the objective, or that of an earlier `phase`."""
        if not len(texts):
            return Step([Batch.idle()])
        whole = _pack(texts, self.vocabulary, stream_keys(seed, stream, samples))
        objective, lengths = objective_named(phase or self.objective), np.diff(whole.cu_seqlens).astype(np.int64)
        totals, batches = objective.totals(whole, masking), []
        for part in share(lengths, self.micro_batch_size, self.rank, self.ranks):
            text = _pack([texts[i] for i in part], self.vocabulary, whole.keys[part])
            posed = objective.weighed(objective.pose(text, masking), totals)
            if objective.attention != objective_named(self.objective).attention:
                posed = posed._replace(prefixes=objective.prefixes_of(posed, text))
            batch = packed_batch(posed.inputs, text.cu_seqlens, samples[part], posed.rows, posed.targets)
            batches.append(replace(batch, **{name: getattr(posed, name) for name in _POSED}))
        return replace(Step.of(batches, lengths, totals.targets), totals=totals)


def _offsets(lengths: Sequence[int]) -> Int32:
    return np.cumsum([0, *lengths], dtype=np.int32)


def _pack(texts: Sequence[Text], vocabulary: Vocabulary, keys: Keys) -> Packed:
    cls, sep = np.array([[vocabulary.cls], [vocabulary.sep]], dtype=np.int32)
    tokens = np.concatenate([part for text in texts for part in (cls, text, sep)], dtype=np.int32)
    if tokens.min() < 0 or tokens.max() >= vocabulary.size:
        raise DataError(
            f"Found token ids from {tokens.min()} to {tokens.max()}, but the vocabulary has {vocabulary.size} tokens. "
            "The corpus is damaged or has another tokenizer: check it with `paribus inspect`."
        )
    return Packed(tokens, _offsets([len(text) + 2 for text in texts]), keys, vocabulary)


def packed_batch(
    tokens: Int32, cu_seqlens: Int32, samples: NDArray[np.int64], rows: NDArray[np.int64], targets: Targets
) -> Batch:
    """Add positions, segment 0 and each sample's dropout key."""
    positions = np.arange(len(tokens), dtype=np.int32) - np.repeat(cu_seqlens[:-1], np.diff(cu_seqlens))
    keys = stream_keys(0, Stream.DROPOUT, samples)
    return Batch(tokens, positions, np.zeros_like(tokens), cu_seqlens, keys, rows, targets)
