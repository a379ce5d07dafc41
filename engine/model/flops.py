"""A model's FLOPs, for logs, benchmarks and reports alike: its GEMMs, forward and backward, on real tokens.

They describe the model and not the engine, so every block counts on all rows, though the last one skips some.
"""

from collections.abc import Sequence
from fractions import Fraction

from paribus.data.loader.batches import Work
from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.shape import Shape


def pretraining_flops(shape: Shape, objective: ObjectiveName, work: Work) -> int:
    own, width = objective_named(objective), shape.hidden
    flops = _encoder(shape, own.visible_pairs, work)
    if own.detects:
        generator = shape.of_generator()
        width, projection = generator.hidden, generator.hidden if generator.hidden != shape.hidden else 0
        flops += _encoder(generator, own.visible_pairs, work)
        flops += 6 * work.tokens * shape.hidden * (projection + shape.hidden + 1)  # with the discriminator's head
    return flops + 6 * work.targets * shape.hidden * (shape.vocabulary + width)


def finetuning_flops(
    shape: Shape, objectives: Sequence[ObjectiveName], work: Work, head: TaskHead | None = None
) -> int:
    """The last layer counts only where it runs on every word, so no other `head` need be given."""
    width = shape.hidden * head.has_pooler(shape) + head.outputs if head and head.level == "word" else shape.hidden
    visible = (Fraction(1, 2 if objective_named(name).is_directional else 1) for name in objectives)
    return sum(_encoder(shape, pairs, work) + 6 * work.targets * shape.hidden * width for pairs in visible)


def _encoder(shape: Shape, visible_pairs: Fraction, work: Work) -> int:
    dense = work.tokens * shape.hidden * (4 * shape.hidden + shape.projected + shape.intermediate)
    pairs = sum(_pairs_within(shape.window_of(layer), work) for layer in range(shape.layers))
    return int(6 * (shape.layers * dense + 2 * visible_pairs * pairs * shape.hidden))


def _pairs_within(window: int | None, work: Work) -> Fraction | int:
    """Exact for sequences of one length. Others count as having the mean length over their tokens."""
    if window is None or work.pairs <= window * work.tokens:
        return work.pairs
    return work.tokens * (2 * window + 1 - window * (window + 1) * Fraction(work.tokens, work.pairs))
