"""The state of a run, a grid or the scoring of minimal pairs, from the little that must be read for it."""

import json
import math
import re
import statistics
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from paribus.data.loader.objectives.notation import plain
from paribus.engine.config.settings import Settings
from paribus.engine.core.versioned import read_versioned
from paribus.engine.runs.final_loss import blow_up
from paribus.engine.runs.run_log import sample_log
from paribus.engine.runs.shared_status import JOBS
from paribus.engine.watch.states import ACTIVE, WorkState

_RECENT_LINES, _TIMED_RUNS = 20, 4


class _Shape(BaseModel):
    vocabulary: int


class _Head(BaseModel):
    task: str


class _Origin(BaseModel):
    objectives: list[str]
    head: _Head | None = None

    def __str__(self) -> str:
        return plain(" + ".join(self.objectives)) + (f" on {self.head.task}" if self.head else "")


class RunOutline(BaseModel):
    """The part of a run's record that can be read without torch."""

    format: Literal["paribus-run"] = "paribus-run"
    version: int = 3
    settings: Settings
    shape: _Shape
    tuning: _Origin | None = None


class _Search(BaseModel):
    origin: _Origin
    axes: dict[str, list[float]]


class GridOutline(BaseModel):
    format: Literal["paribus-grid"] = "paribus-grid"
    version: int = 1
    searches: list[_Search]


def checkpoints_in(run: Path) -> dict[int, Path]:
    found = (path for path in run.glob("checkpoints/step-*") if re.fullmatch(r"step-\d+", path.name))
    return {int(path.name.removeprefix("step-")): path for path in found}


def run_state(folder: Path) -> WorkState:
    record = read_versioned(folder / "run.json", RunOutline)
    settings, lines = record.settings, sample_log(folder)
    description = str(record.tuning or plain(", then ".join(settings.objectives)))
    work = WorkState(folder.name, "run", description, total=settings.train.steps)
    work.look_at(folder, [folder / ".lock"])
    work.step = lines[-1]["step"] if lines else 0
    saved = max(checkpoints_in(folder), default=0)
    work.done = settings.train.steps if work.state == "finished" else work.step if work.state in ACTIVE else saved
    if recent := [line for line in lines if line.get("tokens_per_s")][-_RECENT_LINES:]:
        work.tokens_per_s = statistics.median(line["tokens_per_s"] for line in recent)
        work.seconds_each = recent[-1]["tokens"] / recent[-1]["step"] / work.tokens_per_s
        work.seconds_left = (settings.train.steps - work.done) * work.seconds_each
        work.loss, work.mfu = recent[-1].get("loss"), recent[-1].get("mfu")
    if not record.tuning:
        work.warning = blow_up(lines, settings, record.shape.vocabulary)
    if (folder / "trial.json").is_file():  # to diverge is one of a trial's outcomes
        note = "It diverged, so its rate loses." if work.state == "failed" else None
        return replace(work, kind="trial", state="finished", seconds_left=0, error=None, warning=None, note=note)
    return replace(work, seconds_left=0) if work.state == "finished" else work


def grid_state(folder: Path) -> WorkState:
    """Its units are its tasks."""
    searches = read_versioned(folder / "grid.json", GridOutline).searches
    work = WorkState(folder.name, "grid", " and ".join(str(search.origin) for search in searches))
    if len(searches) > 1:
        return replace(work, kind="ensemble", state="finished", seconds_left=0)
    work.look_at(folder, folder.glob(JOBS))
    runs = math.prod(map(len, searches[0].axes.values()))
    work.units = [_task_state(path.parent, runs, work) for path in sorted(folder.glob("*/task.json"))]
    work.done, work.total = sum(task.done for task in work.units), runs * len(work.units)
    if work.state == "finished" and work.done < work.total:  # the last command named only some of its tasks
        work.state = "partial"
    left = [task.seconds_left for task in work.units if task.seconds_left is not None]
    work.seconds_left = sum(left) if len(left) == len(work.units) else None
    return work


def _task_state(folder: Path, runs: int, grid: WorkState) -> WorkState:
    results = sorted(folder.glob("*.safetensors"), key=str)
    state = "finished" if len(results) >= runs else "waiting" if grid.state == "finished" else grid.state
    task = WorkState(folder.name, "task", state=state, done=len(results), total=runs)
    # In order of their names they take turns in batch size, by which their times differ.
    if times := [seconds for path in results[:: max(1, len(results) // _TIMED_RUNS)] if (seconds := _seconds(path))]:
        task.seconds_each = statistics.mean(times)
        task.seconds_left = max(runs - task.done, 0) * task.seconds_each / max(grid.jobs, 1)
    return task


def _seconds(result: Path) -> float | None:
    with suppress(OSError, SafetensorError, ValueError, KeyError, TypeError):
        file: Any = safe_open(result, "numpy")
        return float(json.loads(file.metadata()["facts"])["seconds"])
    return None


def pairs_state(folder: Path, pairs: int | None) -> WorkState:
    """Of a finished scoring. Its time stands near the start of a file that may be megabytes long."""
    with (folder / "pairs.json").open("rb") as file:
        seconds = re.search(rb'"seconds":([\d.]+)', file.read(256))
    each = float(seconds[1]) / pairs if seconds and pairs else None
    return WorkState(folder.name, "pairs", "", "finished", pairs or 0, pairs, seconds_each=each, seconds_left=0)
