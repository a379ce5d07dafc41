"""What the loop reports, and where a run keeps it."""

import time

from paribus.data.tokenizer import Tokenizer
from paribus.engine.train.checkpoint import Position
from paribus.engine.train.metrics import Metrics
from paribus.engine.train.progress import ProgressReport
from paribus.engine.train.record import Record
from paribus.engine.train.run import Run, Status
from paribus.engine.train.step import Outcome, Trainer


class Journal:
    """Keeps nothing. Every rank but the first has this one."""

    def step(self, position: Position, outcome: Outcome, lr: float, tokens: int, seconds: float, waited: float) -> None:
        """A step of `tokens` took `seconds`, of which it `waited` for its data."""

    def validation(self, position: Position, loss: float) -> None:
        """The validation loss after a step."""

    def checkpoint(self, position: Position) -> None:
        """Save the run's state."""

    def close(self, position: Position, status: Status) -> None:
        """Training has ended."""


class RunJournal(Journal):
    def __init__(self, run: Run, record: Record, tokenizer: Tokenizer, trainer: Trainer, start: Position) -> None:
        self._run, self._record, self._tokenizer, self._trainer = run, record, tokenizer, trainer
        self._steps, self._runtime = record.settings.train.steps, record.settings.runtime
        self._tokens, self._seconds, self._waited = 0, 0.0, 0.0  # since the last logged step
        run.begin(record, tokenizer)
        self._metrics = Metrics(run.path, start.step)
        self._progress = ProgressReport(self._steps)

    def step(self, position: Position, outcome: Outcome, lr: float, tokens: int, seconds: float, waited: float) -> None:
        self._tokens += tokens
        self._seconds += seconds
        self._waited += waited
        scale = self._trainer.loss_scale
        if outcome.skipped:
            self._metrics.write(position.step, skipped=True, loss_scale=scale.value)
            self._progress.say(f"step {position.step:,} overflowed and was skipped; loss scale now {scale.value:g}")
        if position.step % self._runtime.log_every == 0 or position.step == self._steps:
            self._metrics.write(
                position.step,
                loss=outcome.loss,
                lr=lr,
                grad_norm=outcome.grad_norm,
                tokens=position.tokens,
                tokens_per_s=round(self._tokens / self._seconds, 1),
                data_wait_s=round(self._waited, 6),
                **({"loss_scale": scale.value} if scale.dynamic else {}),
            )
            self._tokens, self._seconds, self._waited = 0, 0.0, 0.0
        self._progress.advance(position.step, outcome.loss, tokens)

    def validation(self, position: Position, loss: float) -> None:
        self._metrics.write(position.step, validation_loss=loss)
        self._progress.say(f"step {position.step:,}  validation loss {loss:.4f}")

    def checkpoint(self, position: Position) -> None:
        started = time.monotonic()
        self._metrics.sync()
        self._run.checkpoints.save(self._trainer, position, self._record, self._tokenizer)
        self._metrics.write(position.step, checkpoint_s=round(time.monotonic() - started, 3))

    def close(self, position: Position, status: Status) -> None:
        self._progress.close()
        self._run.end(status)
        self._metrics.close()
        if status == "stopped":
            self._progress.say(f"Stopped and saved at step {position.step:,}. Run the same command to go on.")
        elif status == "finished":
            self._progress.say(f"Finished {position.step:,} steps and {position.tokens:,} tokens in {self._run.path}")
