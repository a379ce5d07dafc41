"""The zip that GLUE's leaderboard takes."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paribus.data.io.files import atomic_write
from paribus.data.io.plurals import counted
from paribus.data.tasks.catalog import GLUE
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.finetune.dev_results import leaderboard_tsv
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.selection import select

# Each file's task and split.
FILES = {f"{task.title}.tsv": (task.name, "test") for task in GLUE.values() if task.name != "mnli"}
FILES |= {"MNLI-m.tsv": ("mnli", "test"), "MNLI-mm.tsv": ("mnli", "test_mismatched"), "AX.tsv": ("mnli", "ax")}

_MARK = b"paribus"


class Refused(UserError):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n  ".join(["The leaderboard would refuse this zip:", *faults]))
        self.faults = faults


def submit(grid: Grid, out: Path) -> None:
    grid.require_record()
    write_submission(dict.fromkeys(grid.tasks(), grid), out)
    if "wnli" not in grid.tasks():
        say("The grid has no WNLI, so the zip predicts 0 throughout it, as most entries do.")


def write_submission(grids: Mapping[str, Grid], out: Path) -> None:
    """`grids` gives the one that holds each task."""
    if out.exists() and not _is_ours(out):
        raise UserError(f"{out} exists and is not a zip that paribus wrote. Choose another name.")
    texts, faults = _texts(grids)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.comment = _MARK
        for name, text in texts.items():
            writer.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)  # undated, so that it repeats
    with zipfile.ZipFile(archive) as reader:
        faults += [f"{name} {fault}" for name in texts if (fault := _fault(name, reader.read(name).decode()))]
    if faults:
        raise Refused(list(dict.fromkeys(faults)))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as file:
        file.write(archive.getvalue())


def _is_ours(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == _MARK


def _texts(grids: Mapping[str, Grid]) -> tuple[dict[str, str], list[str]]:
    """The files that can be made, and why the others cannot."""
    texts, faults = {}, []
    for name, (task, split) in FILES.items():
        selection = select(grids[task], grids[task].require_record(), task) if task in grids else None
        if selection is None and task == "wnli":
            texts[name] = leaderboard_tsv(GLUE[task], np.zeros((GLUE[task].official_rows[split], 1), np.float32))
        elif selection is None or selection.unfinished:
            faults.append(
                f"{task} is {'unfinished' if selection else 'missing'}: run `paribus glue` with --tasks {task}"
            )
        elif selection.best is None:
            faults.append(f"{task} has no run with a score")
        elif (predictions := grids[task].result(task, selection.best).predictions.get(split)) is None:
            faults.append(f"{task} has no predictions for {split}: add that file, and run `paribus glue` again")
        elif not np.isfinite(predictions).all():
            faults.append(f"{task} has predictions for {split} that are not finite")
        else:
            texts[name] = leaderboard_tsv(GLUE[task], predictions)
    return texts, faults


def _fault(name: str, text: str) -> str | None:
    task, rows = GLUE[FILES[name][0]], [line.split("\t")[1] for line in text.splitlines()[1:]]
    if len(rows) != (official := task.official_rows[FILES[name][1]]):
        found = counted(len(rows), "row")
        return f"has {found}, not the official {official:,}: run `paribus glue` again on the whole test file"
    low, high = task.score_range or (-math.inf, math.inf)
    if not all(row in task.labels if task.labels else low <= float(row) <= high for row in rows):
        return "has predictions outside the task's labels or range"
    return None
