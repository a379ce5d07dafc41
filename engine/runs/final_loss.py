"""Whether a pre-training run blew up. A loss that stays finite fails no run."""

from collections.abc import Sequence

import numpy as np

from paribus.data.loader.objectives import objective_named
from paribus.engine.config.phases import phases_of
from paribus.engine.config.settings import Settings
from paribus.engine.runs.run_log import LogLine, column_of

Curve = list[tuple[int, float]]

_FAR_ABOVE = 1.5  # times the loss of a uniform guess, which an untrained model exceeds by a few hundredths of it
_WINDOWS, _WINDOW = 20, (3, 25)  # a curve has about so many, of so many losses each
# A rise must pass each of these: a share of what was learnt, a share of an untrained loss, and standard errors.
_OF_GAIN, _OF_UNTRAINED, _ERRORS = 0.15, 0.04, 8


def blow_up(lines: Sequence[LogLine], settings: Settings, vocabulary: int) -> str | None:
    """A warning if the last loss is much worse than no training, or than the run's own earlier in the same phase."""
    if not lines:
        return None
    phase = [each for each in phases_of(settings) if each.start < max(lines[-1]["step"], 1)][-1]
    lines, objective = [line for line in lines if line["step"] > phase.start], objective_named(phase.objective)
    training, validation = column_of(lines, "loss"), column_of(lines, "validation_loss")
    if not training:
        return None
    untrained = objective.untrained_loss(vocabulary)
    is_validated = validation and validation[-1][0] >= training[-1][0]
    last = validation[-1][1] if is_validated else float(np.median([loss for _, loss in training[-3:]]))
    if last > _FAR_ABOVE * untrained:
        return (
            f"its loss ended at {last:,.2f}, far above the {untrained:.2f} of an untrained model. "
            "Lower optim.lr, or give it more text if its training loss is low."
        )
    if objective.masks and (settings.mask.final_rate or 0) > settings.mask.rate:
        # Training gets harder by design, but validation has one rate throughout.
        losses = [loss for _, loss in validation]
        if not losses or losses[-1] - min(losses) <= _least_rise(min(losses), untrained):
            return None
    return _relapse(training, untrained)


def _relapse(curve: Curve, untrained: float) -> str | None:
    """Medians of windows, so that neither a spike nor one lucky batch counts."""
    size = int(np.clip(len(curve) // _WINDOWS, *_WINDOW))
    if len(curve) < 4 * size:
        return None
    steps, losses = np.array(curve[len(curve) % size :]).T
    levels = np.median(losses.reshape(-1, size), 1)
    best, last = levels.min(), levels[-1]
    error = 1.3 * np.median(np.abs(np.diff(losses))) / np.sqrt(size)  # of a median, if the noise is normal
    if last - best <= max(_least_rise(best, untrained), _ERRORS * error):
        return None
    return (
        f"its training loss fell to {best:.2f} by step {steps[size * (levels.argmin() + 1) - 1]:,.0f}, then blew up, "
        f"and was still at {last:.2f} at step {steps[-1]:,.0f}. Lower optim.lr, or lengthen optim.warmup."
    )


def _least_rise(best: float, untrained: float) -> float:
    return max(_OF_GAIN * (untrained - best), _OF_UNTRAINED * untrained)
