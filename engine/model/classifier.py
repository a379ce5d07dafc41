"""A classifier or regressor on one encoder, or on two that train together as ELMo's directions do.

The heads see one row for each sequence or word, so they are plain fp32 torch, with autograd for their gradients.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import SerializerFunctionWrapHandler, model_serializer
from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName
from paribus.data.tasks.catalog import Level
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.embedding import Embedding
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable
from paribus.kernels.contract.backend import NO_TARGET, Packing, Saved
from paribus.kernels.reference.dropout import drop_features


@dataclass(frozen=True)
class Coding:
    """How a task's texts and scores reach the model. Its examples decide that when a run or a grid begins."""

    markers: tuple[str, ...] = ()  # special tokens that a user added, such as [E1]. In a text each is one token
    mean: float = 0.0  # the head computes (score - mean) / deviation
    deviation: float = 1.0


@dataclass(frozen=True)
class TaskHead:
    """What a fine-tuned model predicts, and how two members make one prediction."""

    task: str
    texts: int  # in an example: 1 or 2
    labels: tuple[str, ...]  # by class; none for regression
    score_range: tuple[float, float] | None = None
    combine: Literal["mixture", "concatenation"] | None = None  # None for a single model
    coding: Coding = Coding()
    level: Level = "sentence"

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1

    def has_pooler(self, shape: Shape) -> bool:
        """On words, only ModernBERT puts a layer before the last one."""
        return self.level == "sentence" or shape.pooler == "gelu_norm"

    @model_serializer(mode="wrap")
    def _as_earlier_releases_stored_it(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if (key, value) != ("level", "sentence")}


class Member(nn.Module):
    def __init__(self, encoder: Encoder, shape: Shape, head: TaskHead, has_bias: bool) -> None:
        super().__init__()
        self.encoder, self.shape, self._head = encoder, shape, head
        if head.has_pooler(shape):
            self.pooler = nn.Linear(shape.hidden, shape.hidden, shape.bias)
        if shape.pooler == "gelu_norm":
            self.pooler_norm = nn.LayerNorm(shape.hidden, shape.eps, bias=shape.bias)
        self.classifier = nn.Linear(shape.hidden, head.outputs, has_bias)

    def forward(self, inputs: Inputs, sequences: int, how: Backward | None = None) -> tuple[Tensor, Callable[[], None]]:
        """Logits for the first `sequences` or for all words, and the encoder's backward, to call after autograd's."""
        cu_seqlens, on_words = inputs.packing.cu_seqlens, self._head.level == "word"
        starts, ends = cu_seqlens[:sequences], cu_seqlens[1 : sequences + 1]
        is_mean = self.shape.pooling == "mean" and not on_words
        firsts, lasts = _word_rows(inputs) if on_words else (starts, ends - 1)
        # The one position that has seen all of its sequence, or all of its word.
        rows = Rows(lasts if self.encoder.objective.pools_last else firsts, inputs.packing)
        tape = list[Saved]() if how else None
        states = self.encoder(inputs, None if is_mean else rows, tape, bool(how and not how.adds)).requires_grad_()
        pooled = _means(states.float(), starts, ends) if is_mean else states.float()

        def backward() -> None:
            assert how
            self.encoder.backward(states.grad, tape or [], how)

        return self._logits(pooled, rows.packing), backward

    def _logits(self, x: Tensor, packing: Packing) -> Tensor:
        noise = self.encoder.noise if self.training else NO_NOISE
        if self._head.has_pooler(self.shape):
            if self.shape.pooler == "dropout_tanh":
                x = drop_features(x, packing, noise.before_pooler())
            x = self.pooler_norm(F.gelu(self.pooler(x))) if self.shape.pooler == "gelu_norm" else self.pooler(x).tanh()
        logits: Tensor = self.classifier(drop_features(x, packing, noise.pooled()))
        return logits


def _word_rows(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Of each word's first and last token. An op needs a row, even in a batch that has no words."""
    firsts = inputs.target_rows if len(inputs.target_rows) else inputs.target_rows.new_zeros(1)
    return firsts, firsts if inputs.last_rows is None else inputs.last_rows


def _means(states: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """As a GEMM, since adding rows by index would need atomics, whose order varies."""
    row = torch.arange(len(states), device=states.device)
    is_inside = (starts[:, None] <= row) & (row < ends[:, None])
    return is_inside.float() @ states / (ends - starts)[:, None]


class Classifier(Trainable):
    def __init__(
        self,
        shape: Shape,
        objectives: Sequence[ObjectiveName],
        head: TaskHead,
        compute: Compute,
        noise: Noise = NO_NOISE,
    ) -> None:
        super().__init__()
        self.head = head
        self._each: list[Member] = []
        for index, objective in enumerate(objectives):
            encoder = Encoder(shape, objective, compute, replace(noise, model=index), Embedding(shape, compute))
            # One layer on two concatenated vectors is the sum of a layer on each, with a single bias.
            has_bias = index == 0 or head.combine == "mixture"
            self._each.append(Member(encoder, shape, head, has_bias))
        self.members = nn.ModuleList(self._each)
        self.lay_out(compute)

    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor:
        """The labelled sequences come first. Any others only fill the batch."""
        labelled = len(inputs.targets)
        with torch.set_grad_enabled(bool(backward)):
            logits, backwards = zip(*(member(inputs, max(labelled, 1), backward) for member in self._each), strict=True)
            loss = self.loss(self._combined(torch.stack(logits))[:labelled], inputs.targets)
        if backward:
            loss.backward(backward.scale)
            for through_encoder in reversed(backwards):  # the order in which their gradients lie
                through_encoder()
        return loss.detach()

    def outputs(self, inputs: Inputs) -> Tensor:
        """`[sequences or words, classes]` log-probabilities, or `[sequences, 1]` standardized scores."""
        sequences = len(inputs.packing.cu_seqlens) - 1
        return self._combined(torch.stack([member(inputs, sequences)[0] for member in self._each]))

    def _combined(self, logits: Tensor) -> Tensor:
        if self.head.combine == "concatenation":
            logits = logits.sum(0, keepdim=True)
        if not self.head.labels:
            return logits.mean(0)
        return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if not self.head.labels:
            coding = self.head.coding
            return (outputs[:, 0] - (labels - coding.mean) / coding.deviation).square().sum()
        return F.nll_loss(outputs, labels.long(), ignore_index=NO_TARGET, reduction="sum")
