"""A trained model in fp32, and the batches that it reads."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from paribus.data.loader.objectives.packed import Int64
from paribus.engine.model.classifier import Classifier
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.trainable import Trainable
from paribus.engine.model.weights import initialize, joined
from paribus.kernels.dispatch.sdpa import with_sdpa
from paribus.kernels.dispatch.select import load_backend

BATCH_TOKENS = 4096
# Enough to keep the device busy, and few enough that a stop is met within seconds.
MOST_TOKENS = {"cuda": 1 << 15, "cpu": 1 << 12}


def fp32_model(members: Sequence[Pretrained], device: torch.device) -> Trainable:
    ops, first = load_backend("auto", device, torch.float32), members[0]
    # On a GPU the fused attention runs only where a start-up check has passed, and fp32 would gain nothing from it.
    compute = Compute(with_sdpa(ops) if device.type == "cuda" else ops, torch.float32)
    model: Trainable
    with device:
        if first.task:
            model = Classifier(first.shape, [member.objective for member in members], first.task, compute)
        else:
            model = pretraining_model(first.shape, first.objective, compute)
    initialize(model, 0, joined([member.weights for member in members]) if first.task else first.weights)
    return model.eval()


def by_length(lengths: Int64, tokens: int) -> Iterator[Int64]:
    """The indices of batches of like lengths. Each has one sequence, or at most `tokens` even if SDPA pads it."""
    order, end = np.argsort(-lengths, kind="stable"), 0
    while (start := end) < len(order):
        end += max(1, tokens // int(lengths[order[start]]))
        yield order[start:end]
