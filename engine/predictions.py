"""A classifier's outputs for a whole split."""

import numpy as np
import torch
from torch import Tensor

from paribus.data.glue.batches import Encoded, to_batch
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.inputs import to_device
from paribus.engine.train.step import evaluating
from paribus.engine.train.world import World


def outputs_of(classifier: Classifier, examples: Encoded, micro_batch_size: int, world: World) -> Tensor:
    """`Classifier.outputs` for every example, on every rank. Each is computed once."""
    outputs = torch.zeros((len(examples), classifier.head.outputs), device=world.device)
    with evaluating(classifier):
        for start in range(world.rank * micro_batch_size, len(examples), world.size * micro_batch_size):
            end = min(start + micro_batch_size, len(examples))
            outputs[start:end] = classifier.outputs(to_device(to_batch(examples, np.arange(start, end)), world.device))
    return world.sum(outputs)


def predictions_from(outputs: Tensor, head: TaskHead) -> Tensor:
    """`[examples, classes]` probabilities, or `[examples]` scores within the task's range."""
    if head.labels:
        return outputs.exp()
    return outputs[:, 0].clamp(*head.score_range) if head.score_range else outputs[:, 0]
