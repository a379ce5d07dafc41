"""What the loop reports, and where a run keeps it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paribus.data.io.files import write_text
from paribus.data.io.plurals import counted
from paribus.data.loader.batches import Work
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.runs.final_loss import blow_up
from paribus.engine.runs.metrics import Metrics
from paribus.engine.runs.record import Position, Record
from paribus.engine.runs.run import Run, Status
from paribus.engine.runs.run_log import read_log
from paribus.engine.train.meter import Meter
from paribus.engine.train.profiling import profile, table
from paribus.engine.train.progress import ProgressReport
from paribus.engine.train.step import Outcome, Trainer


class Journal:
    """Keeps nothing. Every rank but the first has this one."""

    def before_step(self, number: int) -> None:
        """That step is about to be queued."""

    def step(self, position: Position, outcome: Outcome, lr: float, work: Work, seconds: float, waited: float) -> None:
        """A step took `seconds`, of which it `waited` for its data."""

    def validation(self, position: Position, measures: dict[str, float]) -> None:
        """What validation found after a step."""

    def checkpoint(self, position: Position) -> None:
        """Save the run's state."""

    def say(self, message: str) -> None:
        """Tell the user."""

    def close(self, position: Position, status: Status) -> None:
        """Training has ended."""


class RunJournal(Journal):
    def __init__(
        self, run: Run, record: Record, tokenizer: Tokenizer, trainer: Trainer, start: Position, leader: Path | None
    ) -> None:
        """`leader` is the run that took the steps before `start`, if that was another."""
        self._run, self._record, self._tokenizer, self._trainer = run, record, tokenizer, trainer
        self._steps, self._runtime = record.settings.train.steps, record.settings.runtime
        self._tokens, self._flops, self._seconds, self._waited = 0, 0, 0.0, 0.0  # since the last logged step
        self._meter = Meter(trainer.world, trainer.compute.dtype)
        run.begin(record, tokenizer)
        self._metrics, self._spent = Metrics(run.path, 0 if leader else start.step), record.flops(start)
        if leader:
            self._metrics.take_over(leader, start.step)
        self._progress = ProgressReport(self._steps, self._meter)
        self._profiling, self._profiled = ExitStack(), 0

    def before_step(self, number: int) -> None:
        if self._runtime.profile and self._runtime.profile[0] == number:
            self._profiling.enter_context(self._profile())
        self._profiled += 1

    def step(self, position: Position, outcome: Outcome, lr: float, work: Work, seconds: float, waited: float) -> None:
        if outcome.stop or position.step == min(self._steps, (self._runtime.profile or (0, 0))[1]):
            self._profiling.close()
        self._tokens += work.tokens
        flops = self._record.flops(position) - self._spent
        self._flops, self._spent = self._flops + flops, self._spent + flops
        self._seconds += seconds
        self._waited += waited
        scale = self._trainer.loss_scale
        if outcome.skipped:
            self._metrics.write(position.step, skipped=True, loss_scale=scale.value)
            why = f"it overflowed; loss scale now {scale.value:g}" if scale.dynamic else "its gradient is not finite"
            self._progress.say(f"step {position.step:,} was skipped: {why}")
        if position.step % self._runtime.log_every == 0 or position.step == self._steps:
            self._metrics.write(
                position.step,
                loss=outcome.loss,
                **{f"loss_{name}": loss for name, loss in outcome.parts.items()},
                lr=lr,
                grad_norm=outcome.grad_norm,
                tokens=position.tokens,
                targets=position.targets,
                tokens_per_s=round(self._tokens / self._seconds, 1),
                **self._meter.read(self._flops / self._seconds),
                data_wait_s=round(self._waited, 6),
                **({"loss_scale": scale.value} if scale.dynamic else {}),
            )
            self._tokens, self._flops, self._seconds, self._waited = 0, 0, 0.0, 0.0
        self._progress.advance(position.step, outcome.loss, work.tokens, flops)

    def validation(self, position: Position, measures: dict[str, float]) -> None:
        self._metrics.write(position.step, **measures)
        texts = (f"{name.replace('_', ' ')} {value:.4f}" for name, value in measures.items())
        self._progress.say("  ".join([f"step {position.step:,}", *texts]))

    def checkpoint(self, position: Position) -> None:
        started = time.monotonic()
        self._metrics.sync()
        weights, state = self._trainer.module.state_dict(), self._trainer.state()
        self._run.checkpoints.save(weights, state, position, self._record, self._tokenizer)
        self._metrics.write(position.step, checkpoint_s=round(time.monotonic() - started, 3))

    def say(self, message: str) -> None:
        self._progress.say(message)

    def close(self, position: Position, status: Status) -> None:
        self._progress.close()
        self._run.end(status)
        self._metrics.close()
        if status == "stopped":
            self._progress.say(f"Stopped and saved at step {position.step:,}. Run the same command to go on.")
        elif status == "finished":
            done = f"{counted(position.step, 'step')} and {position.tokens:,} tokens"
            settings, vocabulary = self._record.settings, self._record.shape.vocabulary
            warning = None if self._record.tuning else blow_up(read_log(self._run.path), settings, vocabulary)
            self._progress.say(f"Finished {done} in {self._run.path}" + (f", but {warning}" if warning else ""))

    @contextmanager
    def _profile(self) -> Iterator[None]:
        folder, self._profiled = self._run.path / "profile", 0
        folder.mkdir(exist_ok=True)
        with profile(self._trainer, folder / "trace.json") as rows:
            yield
        write_text(folder / "table.txt", f"{table(rows, self._profiled)}\n")
        self._progress.say(f"Wrote a profile to {folder}")
