"""Where a pre-training run's loss ended."""

from pathlib import Path

from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.engine.runs.metrics import read_column

_FAR_ABOVE = 1.5  # times the loss of a uniform guess, which an untrained model exceeds by a few hundredths of it


def last_logged(folder: Path, name: str) -> float | None:
    return column[-1][1] if (column := read_column(folder, name)) else None


def blow_up(folder: Path, objective: ObjectiveName, vocabulary: int) -> str | None:
    """A warning for a loss that stayed finite, and so failed no run, but is much worse than no training at all."""
    loss = last_logged(folder, "validation_loss") or last_logged(folder, "loss")
    untrained = objective_named(objective).untrained_loss(vocabulary)
    if loss is None or loss <= _FAR_ABOVE * untrained:
        return None
    return (
        f"its loss ended at {loss:,.2f}, far above the {untrained:.2f} of an untrained model. "
        "Lower optim.lr, or give it more text if its training loss is low."
    )
