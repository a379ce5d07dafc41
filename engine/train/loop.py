"""The one training loop. It knows nothing of the model, its loss or where batches come from."""

import math
import time
from collections.abc import Callable
from contextlib import closing

from paribus.data.batches import Step
from paribus.data.prefetch import prefetch
from paribus.engine.config import Settings
from paribus.engine.errors import Diverged, TrainingError
from paribus.engine.train.journal import Journal
from paribus.engine.train.loss_scale import DIVERGED
from paribus.engine.train.record import Position
from paribus.engine.train.run import Status
from paribus.engine.train.schedule import learning_rate
from paribus.engine.train.step import Trainer

Validate = Callable[[bool], dict[str, float]]
"""Measures the model on every rank. It is told whether the last step is done."""


def train(
    trainer: Trainer,
    batches: Callable[[int], Step],
    settings: Settings,
    position: Position,
    journal: Journal,
    validate: Validate | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Status:
    """Train from `position` to the last step, or until any rank's `should_stop` holds. Saves before it returns."""
    steps, runtime = settings.train.steps, settings.runtime
    status: Status = "failed"
    save_is_due = False
    try:
        if steps == 0:
            journal.checkpoint(position)
        with closing(prefetch(batches, range(position.step, steps))) as upcoming:
            while position.step < steps:
                journal.before_step(position)
                started = time.perf_counter()
                batch = next(upcoming)
                waited = time.perf_counter() - started

                lr = learning_rate(settings.optim, position.step, steps)
                outcome = trainer.step(batch, lr, should_stop())
                position = position.after(batch)
                journal.step(position, outcome, lr, batch.tokens, time.perf_counter() - started, waited)

                is_last = position.step == steps
                if validate and (is_last or _falls_on(position.step, runtime.validate_every)):
                    journal.validation(position, measures := validate(is_last))
                    if is_last and not math.isfinite(measures["validation_loss"]):  # no later step would notice
                        raise Diverged(f"The validation loss is not finite: {DIVERGED}")
                # Saving waits for a good step, so that endless overflow cannot push good checkpoints out.
                save_is_due |= _falls_on(position.step, runtime.checkpoint_every)
                is_milestone = position.step in runtime.milestones
                if is_last or is_milestone or outcome.stop or (save_is_due and not outcome.skipped):
                    if not all(weight.isfinite().all() for weight in trainer.module.parameters()):
                        raise Diverged(f"The weights are not finite: {DIVERGED}")
                    journal.checkpoint(position)
                    save_is_due = False
                if outcome.stop:
                    break
        status = "finished" if position.step == steps else "stopped"
    except TrainingError as error:
        raise type(error)(f"The run failed after step {position.step:,}. {error}") from error
    finally:
        journal.close(position, status)
    return status


def _falls_on(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0
