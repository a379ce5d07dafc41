"""A classifier or regressor on one encoder, or on two that train together as ELMo's directions do.

The heads see one row for each sequence, so they are plain fp32 torch, with autograd for their gradients.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.embedding import Embedding
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable
from paribus.kernels.contract.backend import Saved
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

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1


class Member(nn.Module):
    def __init__(self, encoder: Encoder, hidden: int, outputs: int, has_bias: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooler = nn.Linear(hidden, hidden)
        self.classifier = nn.Linear(hidden, outputs, has_bias)

    def pooled_rows(self, inputs: Inputs, sequences: int) -> Rows:
        """The one position that has seen all of its sequence, for so many of the first sequences."""
        cu_seqlens, is_last = inputs.packing.cu_seqlens, self.encoder.objective.pools_last
        return Rows(cu_seqlens[1 : sequences + 1] - 1 if is_last else cu_seqlens[:sequences], inputs.packing)

    def forward(self, states: Tensor, rows: Rows) -> Tensor:
        """`[sequences, outputs]`, from the encoder's states at the pooled rows."""
        pooled = self.pooler(states.float()).tanh()
        if self.training:
            pooled = drop_features(pooled, rows.packing, self.encoder.noise.pooled())
        logits: Tensor = self.classifier(pooled)
        return logits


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
            self._each.append(Member(encoder, shape.hidden, head.outputs, has_bias))
        self.members = nn.ModuleList(self._each)
        self.lay_out(compute)

    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor:
        """The labelled sequences come first. Any others only fill the batch."""
        labelled, logits, passes = len(inputs.targets), [], []
        with torch.set_grad_enabled(bool(backward)):
            for member in self._each:
                rows, tape = member.pooled_rows(inputs, max(labelled, 1)), list[Saved]() if backward else None
                states = member.encoder(inputs, rows, tape, bool(backward and not backward.adds)).requires_grad_()
                logits.append(member(states, rows))
                passes.append((member.encoder, states, tape))
            loss = self.loss(self._combined(torch.stack(logits))[:labelled], inputs.targets)
        if backward:
            loss.backward(backward.scale)
            for encoder, states, tape in reversed(passes):  # the order in which their gradients lie
                encoder.backward(states.grad, tape or [], backward)
        return loss.detach()

    def outputs(self, inputs: Inputs) -> Tensor:
        """`[sequences, classes]` log-probabilities, or `[sequences, 1]` standardized scores."""
        pooled = [(member, member.pooled_rows(inputs, len(inputs.packing.cu_seqlens) - 1)) for member in self._each]
        return self._combined(torch.stack([member(member.encoder(inputs, rows), rows) for member, rows in pooled]))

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
        return nn.functional.nll_loss(outputs, labels.long(), reduction="sum")
