"""A model's FLOPs, for logs, benchmarks and reports alike: its GEMMs, forward and backward, on real tokens.

They describe the model and not the engine, so every block counts on all rows, though the last one skips some.
"""

from collections.abc import Sequence

from paribus.data.loader.batches import Work
from paribus.data.loader.objectives import OBJECTIVES, ObjectiveName
from paribus.engine.model.shape import Shape


def pretraining_flops(shape: Shape, objective: ObjectiveName, work: Work) -> int:
    return _encoder(shape, objective, work) + 6 * work.targets * shape.hidden * (shape.vocabulary + shape.hidden)


def finetuning_flops(shape: Shape, objectives: Sequence[ObjectiveName], work: Work) -> int:
    return sum(_encoder(shape, objective, work) + 6 * work.targets * shape.hidden**2 for objective in objectives)


def _encoder(shape: Shape, objective: ObjectiveName, work: Work) -> int:
    dense = work.tokens * shape.hidden * (4 * shape.hidden + 2 * shape.intermediate)
    attention = work.pairs * shape.hidden * (1 if OBJECTIVES[objective].is_directional else 2)  # half are masked
    return 6 * shape.layers * (dense + attention)
