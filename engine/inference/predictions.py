"""A classifier's outputs for a whole split."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from paribus.data.tasks.example_batches import Encoded, Int64, to_batch
from paribus.engine.config.settings import Settings
from paribus.engine.device.world import World
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.inputs import to_device
from paribus.engine.train.step import evaluating

# Enough to keep the device busy, and few enough that a stop is met within seconds.
_MOST_TOKENS = {"cuda": 1 << 15, "cpu": 1 << 12}


class Stopped(Exception):
    """A stop was asked for before all examples were predicted. Every rank raises it."""


def prediction_tokens(settings: Settings, train: Encoded, world: World) -> int:
    """The tokens of a batch to predict, which takes no more memory than a micro-batch of the run's training.

    It never goes by free memory, so that a resumed run splits the examples as an unbroken one does.
    """
    sequences = settings.runtime.micro_batch_size or 1
    # A micro-batch that was lowered to fit may do so only because the task's texts are short.
    is_lowered = sequences * world.size < settings.train.batch_size
    length = train.lengths.mean() if is_lowered else settings.train.seq_len
    # Training holds every block's activations. Predicting holds one block's, and up to as much again in passing.
    return min(int(sequences * length * max(1, settings.model.layers / 2)), _MOST_TOKENS[world.device.type])


def outputs_of(
    classifier: Classifier,
    examples: Encoded,
    batch_tokens: int,
    world: World,
    should_stop: Callable[[], bool] | None = None,
) -> Tensor:
    """`Classifier.outputs` for every example, on every rank. Each is computed once.

    Between batches it raises `Stopped` if any rank's `should_stop` holds.
    """
    order = np.argsort(-examples.lengths, kind="stable")  # like lengths together, since SDPA pads to the longest
    outputs = torch.zeros((len(examples), classifier.head.outputs), device=world.device)
    with evaluating(classifier):
        for index, part in enumerate(_parts(examples.lengths[order], batch_tokens)):
            turn, rank = divmod(index, world.size)
            if should_stop and turn and rank == 0 and any(world.gather(should_stop())):
                raise Stopped
            if rank == world.rank:
                outputs[part] = classifier.outputs(to_device(to_batch(examples, order[part]), world.device))
    return world.sum(outputs)[torch.from_numpy(order.argsort())]


def _parts(lengths: Int64, tokens: int) -> Iterator[slice]:
    """Cut falling `lengths` into batches that have at most `tokens` even when padded, or else one example."""
    end = 0
    while (start := end) < len(lengths):
        end += max(1, tokens // int(lengths[start]))
        yield slice(start, end)


def predictions_from(outputs: Tensor, head: TaskHead) -> Tensor:
    """`[examples, classes]` probabilities, or `[examples]` scores within the task's range."""
    if head.labels:
        return outputs.exp()
    scores = outputs[:, 0] * head.coding.deviation + head.coding.mean
    return scores.clamp(*head.score_range) if head.score_range else scores
