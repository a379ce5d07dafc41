"""The one training loop. It knows nothing of the model, its loss or where batches come from."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from paribus.data.io.errors import DataError
from paribus.data.loader.batches import Step
from paribus.data.loader.prefetch import prefetch
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import Diverged, TrainingError
from paribus.engine.runs.record import Position
from paribus.engine.runs.run import Status
from paribus.engine.train.journal import Journal
from paribus.engine.train.loss_scale import DIVERGED, check_divergence
from paribus.engine.train.schedule import learning_rate
from paribus.engine.train.step import Outcome, Trainer

Validate = Callable[[int], dict[str, float]]
"""Measures the model on every rank. It is told how many steps are done."""

# Whether the host queues a step before it hears of the last. A GPU then always has work; a CPU would gain nothing.
RUNS_AHEAD = {"cuda": True, "cpu": False}


class _Queued(NamedTuple):
    batch: Step
    lr: float
    waited: float  # for the batch
    outcome: Callable[[], Outcome]


def train(
    trainer: Trainer,
    batches: Callable[[int], Step],
    settings: Settings,
    position: Position,
    journal: Journal,
    validate: Validate | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Status:
    """Train from `position` to the last step, or until any rank's `should_stop` holds or its data goes bad.

    Saves before it returns.
    """
    steps, runtime = settings.train.steps, settings.runtime
    status: Status = "failed"
    save_is_due, queued, faults = False, deque[_Queued](), list[str]()
    profile_ends = {runtime.profile[0] - 1, runtime.profile[1]} if runtime.profile else set()

    def queue() -> None:
        done = position.step + len(queued)
        journal.before_step(done + 1)
        started, batch = time.perf_counter(), next(upcoming)
        waited, lr = time.perf_counter() - started, learning_rate(settings.optim, done, steps)
        queued.append(_Queued(batch, lr, waited, trainer.step(batch, lr, should_stop() or bool(faults))))

    try:
        if steps == 0:
            journal.checkpoint(position)
        with closing(_until_fault(prefetch(batches, range(position.step, steps)), faults.append)) as upcoming:
            while (number := position.step + 1) <= steps:
                started, is_last = time.perf_counter(), number == steps
                must_save = is_last or number in runtime.milestones
                validates = validate and (must_save or _falls_on(number, runtime.validate_every))
                save_is_due |= _falls_on(number, runtime.checkpoint_every)
                needs_its_weights = validates or must_save or save_is_due
                if not queued:
                    queue()
                if RUNS_AHEAD[trainer.world.device.type] and not needs_its_weights and number not in profile_ends:
                    queue()

                step = queued.popleft()
                outcome, position = step.outcome(), position.after(step.batch)
                journal.step(position, outcome, step.lr, step.batch, time.perf_counter() - started, step.waited)
                check_divergence(trainer.loss_scale, is_last)
                if validate and validates:
                    journal.validation(position, measures := validate(number))
                    if is_last and not math.isfinite(measures["validation_loss"]):  # no later step would notice
                        raise Diverged(f"The validation loss is not finite: {DIVERGED}")
                # Saving waits for a good step, so that endless overflow cannot push good checkpoints out.
                if must_save or outcome.stop or (save_is_due and not outcome.skipped):
                    if not all(map(math.isfinite, trainer.compute.flat.masters.aminmax())):
                        raise Diverged(f"The weights are not finite: {DIVERGED}")
                    journal.checkpoint(position)
                    save_is_due = False
                if outcome.stop:
                    for fault in dict.fromkeys(chain.from_iterable(trainer.world.gather(faults))):
                        journal.say(fault)
                    break
        status = "finished" if position.step == steps else "stopped"
    except TrainingError as error:
        raise type(error)(f"The run failed after step {position.step:,}. {error}") from error
    finally:
        journal.close(position, status)
    return status


def _until_fault(batches: Generator[Step, None, None], report: Callable[[str], None]) -> Generator[Step, None, None]:
    """Stay a batch ahead, so that data which went bad is reported while there is still a sound step to stop after.

    That batch then repeats. A rank must take part in the step that is queued after a stop, which updates nothing.
    """
    with closing(batches):
        batch = next(batches)
        try:
            for following in batches:
                yield batch
                batch = following
        except DataError as error:
            report(str(error))
            yield batch
        yield batch


def _falls_on(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0
