"""The scores of whole texts, each by the scorer of the model's objective, and so the margins of minimal pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from paribus.data.loader.batches import Batch
from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.data.loader.objectives.packed import Int64, Packed
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.inference.fp32 import MOST_TOKENS, by_length, fp32_model
from paribus.engine.inference.predictions import Stopped
from paribus.engine.model.electra import Electra
from paribus.engine.model.inputs import to_device
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable

Float64 = NDArray[np.float64]


class Passes:
    """Every pass through the model that scoring some texts takes.

    Rounding depends on the batch. So texts with the same tokens are scored once, and tie exactly.
    """

    def __init__(self, objective: ObjectiveName, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        self._objective, self._vocabulary = objective_named(objective), tokenizer.vocabulary
        sequences = [(tokenizer.cls, *ids, tokenizer.sep) for ids in tokenizer.encode(texts)]
        self._distinct = sorted(set(sequences))  # so that the order of the texts changes no bit
        numbers = {sequence: number for number, sequence in enumerate(self._distinct)}
        self._of_text = np.array([numbers[sequence] for sequence in sequences], np.int64)
        lengths = np.array([len(sequence) for sequence in self._distinct], np.int64)
        self.text_lengths: Int64 = lengths[self._of_text]
        counts = self._objective.scorer.passes(lengths)
        self.is_unscored: NDArray[np.bool_] = counts[self._of_text] == 0  # for each text
        self._owners = np.repeat(np.arange(len(lengths)), counts)
        self.lengths: Int64 = lengths[self._owners]

    @torch.no_grad()
    def scores(self, model: Trainable, should_stop: Callable[[], bool] = lambda: False) -> Float64:
        """One for each text. Between batches it raises `Stopped` if `should_stop` holds."""
        assert isinstance(model, LanguageModel | Electra)
        device, sums = model.compute.flat.masters.device, np.zeros(len(self._distinct))
        for batch, owners in self._batches(MOST_TOKENS[device.type]):
            if should_stop():
                raise Stopped
            np.add.at(sums, owners, model.log_probabilities(to_device(batch, device)).double().cpu().numpy())
        return sums[self._of_text]

    def _batches(self, tokens: int) -> Iterator[tuple[Batch, Int64]]:
        """With the distinct sequence that each target belongs to."""
        for part in by_length(self.lengths, tokens):
            owners = self._owners[part]
            batch = Batch.of([self._distinct[owner] for owner in owners.tolist()])
            turns = (part - np.searchsorted(self._owners, owners)).astype(np.uint64)
            copies = Packed(batch.tokens, batch.cu_seqlens, turns, self._vocabulary)
            posed = self._objective.scorer.pose(copies, self._objective.offset)
            batch = replace(batch, tokens=posed.inputs, prefixes=posed.prefixes)
            yield replace(batch, target_rows=posed.rows, targets=posed.targets), owners[copies.sequence[posed.rows]]


def scorer_of(objective: ObjectiveName) -> str:
    return objective_named(objective).scorer.name


def require_scoring_head(source: Pretrained) -> None:
    if source.task:
        raise UserError(f"{source.name} is fine-tuned, and so cannot score texts. Give the model that it started from.")
    if not objective_named(source.objective).detects:
        source.require_head()
    elif "detector.logit.bias" not in source.weights:
        raise UserError(f"{source.name} has no discriminator's head. It can encode text, or serve as `init`.")


def scoring_tokens(objective: ObjectiveName, tokenizer: Tokenizer, pairs: MinimalPairs) -> int:
    """Those that go through the model."""
    return int(Passes(objective, tokenizer, [*pairs.good, *pairs.bad]).lengths.sum())


def check_pairs(pairs: MinimalPairs, tokenizer: Tokenizer, shape: Shape) -> None:
    for side, sentences in {"good": pairs.good, "bad": pairs.bad}.items():
        for place, ids in zip(pairs.places, tokenizer.encode(sentences), strict=True):
            if not ids:  # its score would be 0, which no other can beat
                raise UserError(f"{place}: the tokenizer finds no token in the {side} sentence. Mend or remove it.")
            if len(ids) + 2 > shape.positions:
                raise UserError(
                    f"{place}: the {side} sentence has {len(ids) + 2:,} tokens, and the model takes "
                    f"{shape.positions:,}. Shorten or remove it."
                )


def pair_margins(
    source: Pretrained, pairs: MinimalPairs, device: torch.device, should_stop: Callable[[], bool] = lambda: False
) -> Float64:
    """Each good sentence's score less its bad one's. It uses no collectives."""
    require_scoring_head(source)
    check_pairs(pairs, tokenizer := source.require_tokenizer(), source.shape)
    passes = Passes(source.objective, tokenizer, [*pairs.good, *pairs.bad])
    if len(spoilt := np.flatnonzero(passes.is_unscored.reshape(2, -1).any(axis=0))):
        say_aloud(
            f"warning: {pairs.places[spoilt[0]]}: a sentence is too short for the {scorer_of(source.objective)}. "
            f"It scores 0, which no other can beat. Lengthen or remove such pairs: {len(spoilt):,} of {len(pairs):,}."
        )
    scores = passes.scores(fp32_model([source], device), should_stop)
    if not np.isfinite(scores).all():
        raise UserError(f"The scores of {source.name} are not finite: its weights have diverged.")
    return scores[: len(pairs)] - scores[len(pairs) :]
