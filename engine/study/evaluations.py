"""A study's units that evaluate a model: a task's grid, and the scoring of minimal pairs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from paribus.data.io.files import write_text
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.core.versioned import read_versioned
from paribus.engine.device.hardware import configure
from paribus.engine.device.world import pick_device
from paribus.engine.finetune.grid.axes import Axes
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import pending_trials, search_from
from paribus.engine.finetune.grid.selection import select
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import Start
from paribus.engine.inference.predictions import Stopped
from paribus.engine.inference.scoring import pair_margins, scorer_of
from paribus.engine.model.shape import Shape
from paribus.engine.runs.record import History
from paribus.engine.runs.run import Run, Status
from paribus.engine.runs.sources import open_with_history
from paribus.engine.study.study_folder import Choices
from paribus.engine.study.units import Pretraining

_MARGINS = "pairs.json"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The weights that an evaluation starts from: a model's last, those of a milestone, or a reference's."""

    name: str  # as commands take a MODEL
    identity: str
    objective: ObjectiveName
    shape: Shape
    tokenizer: Tokenizer
    model: Pretraining | None = None  # None for a reference
    step: int | None = None  # of a milestone

    def check_kept(self) -> None:
        if not self.model or not self.step:
            return
        if Run(self.model.path).checkpoints.reach(self.step + 1) and not Path(self.name).exists():
            raise UserError(
                f"{self.model.path} has passed step {self.step:,}, and has no checkpoint of it. "
                "Drop that milestone, or move the folder away to train the model anew."
            )

    def check_last(self, history: History | None) -> None:
        """`history` is that of the weights that were found."""
        if self.model and not self.step and history and history.position.step < history.run.settings.train.steps:
            Run(self.model.path).end("failed")
            raise UserError(f"The last checkpoint of {self.name} is lost. Run the study again to train it anew.")


@dataclass(frozen=True, eq=False)
class _Evaluating:
    path: Path
    snapshots: tuple[Snapshot, ...]

    @property
    def needs(self) -> tuple[Pretraining, ...]:
        return tuple(snapshot.model for snapshot in self.snapshots if snapshot.model)


@dataclass(frozen=True, eq=False)
class Finetuning(_Evaluating):
    """The grid of one task."""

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

    def histories(self) -> list[History | None]:
        """Of its snapshots, once it has begun."""
        return record.searches[0].origin.histories if (record := Grid(self.path).record()) else []

    def run(self, choices: Choices, wait: bool) -> Status:
        start = Start([snapshot.name for snapshot in self.snapshots], choices.applied_to(self.settings))
        for snapshot, history in zip(self.snapshots, start.origin.histories, strict=True):
            snapshot.check_last(history)
        if not _began_from(start, self.path):
            raise UserError(
                f"The model of {self.path.name} was trained anew, and has other weights than that grid began from. "
                f"Move {self.path} away to repeat its runs."
            )
        sibling = Grid(self.sibling) if self.sibling and _began_from(start, self.sibling) else None
        return search_from(start, [self.splits], Grid(self.path), self.axes, wait=wait, sibling=sibling)


def _began_from(start: Start, grid: Path) -> bool:
    """Also true of a grid that has not begun."""
    record = Grid(grid).record()
    return record is None or record.searches[0].origin.source_hashes == start.origin.source_hashes


class _Margins(BaseModel, frozen=True):
    format: Literal["paribus-pairs"] = "paribus-pairs"
    version: int = 1
    seconds: float | None = None  # `status` looks for it here, before the long fields
    scorer: str
    history: History | None
    margins: list[float]  # the good sentence's score less the bad one's


@dataclass(frozen=True, eq=False)
class PairScoring(_Evaluating):
    """One model on one set of minimal pairs."""

    pairs: MinimalPairs
    device: str

    def is_done(self) -> bool:
        return (self.path / _MARGINS).is_file()

    def margins(self) -> list[float]:
        return read_versioned(self.path / _MARGINS, _Margins).margins

    def histories(self) -> list[History | None]:
        return [read_versioned(self.path / _MARGINS, _Margins).history] if self.is_done() else []

    def run(self, should_stop: Callable[[], bool]) -> Status:
        (snapshot,), started = self.snapshots, time.monotonic()
        source, history = open_with_history(snapshot.name)
        snapshot.check_last(history)
        configure(device := pick_device(self.device))
        try:
            margins = pair_margins(source, self.pairs, device, should_stop)
        except Stopped:
            return "stopped"
        self.path.mkdir(exist_ok=True)
        seconds, scorer = round(time.monotonic() - started, 3), scorer_of(source.objective)
        found = _Margins(seconds=seconds, scorer=scorer, history=history, margins=margins.tolist())
        write_text(self.path / _MARGINS, found.model_dump_json() + "\n")
        say_aloud(f"{self.pairs.name}  {self.pairs.accuracy(margins):.2f}  by {found.scorer}")
        return "finished"


Unit = Pretraining | Finetuning | PairScoring
