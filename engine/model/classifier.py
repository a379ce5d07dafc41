"""A classifier or regressor on one encoder, or on two that train together as ELMo's directions do.

The heads see one row for each sequence, so they are plain fp32 torch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from paribus.data.objectives import Objective
from paribus.engine.model.compute import Compute
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.kernels.backend import Mask
from paribus.kernels.reference.dropout import drop_features


@dataclass(frozen=True)
class TaskHead:
    """What a fine-tuned model predicts, and how two members make one prediction."""

    task: str
    texts: int  # in an example: 1 or 2
    labels: tuple[str, ...]  # by class; none for regression
    score_range: tuple[float, float] | None = None
    combine: Literal["mixture", "concatenation"] | None = None  # None for a single model

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1


class Member(nn.Module):
    def __init__(self, encoder: Encoder, hidden: int, outputs: int, has_bias: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooler = nn.Linear(hidden, hidden)
        self.classifier = nn.Linear(hidden, outputs, has_bias)

    def forward(self, inputs: Inputs) -> Tensor:
        """`[sequences, outputs]`, from the one position of each sequence that has seen all of it."""
        offsets = inputs.packing.offsets
        rows = Rows(offsets[1:] - 1 if self.encoder.mask == Mask.CAUSAL else offsets[:-1], inputs.packing)
        pooled = self.pooler(self.encoder(inputs, rows)[0].float()).tanh()
        if self.training:
            pooled = drop_features(pooled, rows.packing, self.encoder.noise.pooled())
        logits: Tensor = self.classifier(pooled)
        return logits


class Classifier(nn.Module):
    def __init__(
        self, shape: Shape, objectives: Sequence[Objective], head: TaskHead, compute: Compute, noise: Noise = NO_NOISE
    ) -> None:
        super().__init__()
        self.head = head
        self.members = nn.ModuleList()
        for index, objective in enumerate(objectives):
            encoder = Encoder(shape, objective, compute, replace(noise, model=index))
            # One layer on two concatenated vectors is the sum of a layer on each, with a single bias.
            has_bias = index == 0 or head.combine == "mixture"
            self.members.append(Member(encoder, shape.hidden, head.outputs, has_bias))

    def forward(self, inputs: Inputs, scale: float = 1.0) -> Tensor:
        """`scale` times the loss summed over the labelled sequences."""
        return scale * self.loss(self.outputs(inputs).index_select(0, inputs.target_rows), inputs.targets)

    def outputs(self, inputs: Inputs) -> Tensor:
        """`[sequences, classes]` log-probabilities, or `[sequences, 1]` scores."""
        logits = torch.stack([member(inputs) for member in self.members])
        if self.head.combine == "concatenation":
            logits = logits.sum(0, keepdim=True)
        if not self.head.labels:
            return logits.mean(0)
        return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if not self.head.labels:
            return (outputs[:, 0] - labels).square().sum()
        return nn.functional.nll_loss(outputs, labels.long(), reduction="sum")
