"""A study's units of work. Each has a folder, named after a digest of all that decides its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from paribus.data.io.files import write_text
from paribus.data.loader.objectives.notation import plain
from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import Diverged, UserError
from paribus.engine.core.messages import is_first_process, say
from paribus.engine.finetune.grid.axes import Axes
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import pending_trials, search_from
from paribus.engine.finetune.grid.selection import select
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import Start
from paribus.engine.model.shape import Shape
from paribus.engine.runs.metrics import read_column
from paribus.engine.runs.record import RateSearch, read_versioned
from paribus.engine.runs.run import STATUS, Run, Status
from paribus.engine.study.study_folder import Choices
from paribus.engine.train.pretraining import pretrain

_OUTCOME = "trial.json"


class _Outcome(BaseModel, frozen=True):
    format: Literal["paribus-trial"] = "paribus-trial"
    version: int = 1
    validation_loss: float | None  # None if it diverged


@dataclass(frozen=True)
class Sharing:
    """A model's part in phases that are trained once."""

    leader: Path | None = None  # the model that trains its first steps
    steps: int = 0  # so many
    followed_at: tuple[int, ...] = ()  # the steps from which other models go on


@dataclass(frozen=True, eq=False)
class Pretraining:
    path: Path
    settings: Settings
    shape: Shape
    corpus: Path
    needs: tuple["RateTrial", ...] = ()

    def is_done(self) -> bool:
        return self._status() == "finished"

    def has_failed(self) -> bool:
        return self._status() == "failed"

    def _status(self) -> str | None:
        return (self.path / STATUS).read_text().strip() if (self.path / STATUS).is_file() else None

    def run(self, choices: Choices, sharing: Sharing) -> Status:
        milestones = dict.fromkeys([*self.settings.runtime.milestones, *sharing.followed_at])
        settings = updated(_chosen(self.settings, choices), {"runtime.milestones": list(milestones)})
        if not self.needs:
            return pretrain(settings, self.corpus, self.path, leader=sharing.leader)
        rates, losses = [trial.settings.optim.lr for trial in self.needs], [trial.loss() for trial in self.needs]
        scored = [(loss, rate) for loss, rate in zip(losses, rates, strict=True) if loss is not None]
        if not scored:
            raise Diverged(f"Every trial rate of {plain(settings.objective)} diverged. Give `tune` lower rates.")
        say(f"Of the rates {rates}, {min(scored)[1]} gave the lowest validation loss.")
        search = RateSearch(rates=rates, steps=self.needs[0].settings.train.steps, losses=losses)
        return pretrain(updated(settings, {"optim.lr": min(scored)[1]}), self.corpus, self.path, search, sharing.leader)


class RateTrial(Pretraining):
    def is_done(self) -> bool:
        return (self.path / _OUTCOME).is_file()

    def loss(self) -> float | None:
        return read_versioned(self.path / _OUTCOME, _Outcome).validation_loss

    def run(self, choices: Choices, sharing: Sharing) -> Status:
        diverged = False
        try:
            if super().run(choices, sharing) == "stopped":
                return "stopped"
        except Diverged:
            say(f"The rate {self.settings.optim.lr} diverged, and so loses.")
            diverged = True
        if is_first_process():
            loss = None if diverged else read_column(self.path, "validation_loss")[-1][1]
            write_text(self.path / _OUTCOME, _Outcome(validation_loss=loss).model_dump_json() + "\n")
        return "finished"


@dataclass(frozen=True, eq=False)
class Finetuning:
    """The grid of one task."""

    path: Path
    needs: tuple[Pretraining, ...]
    settings: Settings
    axes: Axes
    splits: Splits
    sibling: Path | None = None  # the same grid on other axes, whose runs it takes over

    def has_all_runs(self) -> bool:
        grid = Grid(self.path)
        if (record := grid.record()) is None or record.searches[0].axes != self.axes:
            return False
        return not select(grid, record, self.splits.task.name).unfinished

    def is_done(self) -> bool:
        """Its best run must also have predicted the test files that are there now."""
        return self.has_all_runs() and not pending_trials(Grid(self.path), self.splits, self.axes)

    def run(self, choices: Choices, wait: bool) -> Status:
        start = Start([str(model.path) for model in self.needs], _chosen(self.settings, choices))
        for model, history in zip(self.needs, start.origin.histories, strict=True):
            if history and history.position.step < history.run.settings.train.steps:
                Run(model.path).end("failed")
                raise UserError(f"The last checkpoint of {model.path} is lost. Run the study again to train it anew.")
        if not _began_from(start, self.path):
            raise UserError(
                f"The model of {self.path.name} was trained anew, and has other weights than that grid began from. "
                f"Move {self.path} away to repeat its runs."
            )
        sibling = Grid(self.sibling) if self.sibling and _began_from(start, self.sibling) else None
        return search_from(start, [self.splits], Grid(self.path), self.axes, wait=wait, sibling=sibling)


Unit = Pretraining | Finetuning


def _began_from(start: Start, grid: Path) -> bool:
    """Also true of a grid that has not begun."""
    record = Grid(grid).record()
    return record is None or record.searches[0].origin.source_hashes == start.origin.source_hashes


def _chosen(settings: Settings, choices: Choices) -> Settings:
    return updated(
        settings, {f"train.{key}": value for key, value in choices if getattr(settings.train, key) == "auto"}
    )
