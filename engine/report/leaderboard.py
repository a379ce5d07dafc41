"""The test scores that GLUE's leaderboard gave, from a table with a row for each system and a column for each task."""

import re
from collections.abc import Sequence
from pathlib import Path

from paribus.data.tasks.catalog import GLUE
from paribus.data.tasks.spelling import fold
from paribus.data.tasks.tables import read_table
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.report.system_zips import zip_names
from paribus.engine.study.design import SystemDesign

TestScores = dict[str, dict[str, float]]  # by row, and then by task

_SYSTEM = ("system", "model", "name", "submission", "zip")
_COLUMNS = {task: (GLUE[task].title,) for task in EIGHT} | {"mnli": ("MNLI-m", "MNLI matched", "MNLI")}
_OF_TWO = {"mrpc": 0, "qqp": 0, "stsb": 1}  # the leaderboard shows F1/accuracy, and Pearson/Spearman
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def read_leaderboard(path: Path, rows: Sequence[SystemDesign]) -> TestScores:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give --leaderboard a CSV of test scores.")
    table = read_table(path, [_SYSTEM, *_COLUMNS.values()])
    if table.broken:
        raise UserError(f"{table.where(table.broken[0][0])}: {table.broken[0][1]}.")
    scores: TestScores = {}
    for place, (name, *cells) in zip(table.places, table.rows, strict=True):
        where = table.where(place)
        if (row := _row_named(name, rows, where)) in scores:
            raise UserError(f"{where}: {row} already has a row. Keep one.")
        given = [(task, cell) for task, cell in zip(_COLUMNS, cells, strict=True) if cell.strip("-\N{EN DASH}")]
        scores[row] = {task: _score(task, cell, where) for task, cell in given}
        if scores[row] and all(abs(value) <= 1 for value in scores[row].values()):
            raise UserError(f"{where} has no score above 1. Give them from 0 to 100, as the leaderboard shows them.")
    if not any(scores.values()):
        raise UserError(f"{path} has no scores. Give a row for each system below the header.")
    return scores


def _row_named(name: str, rows: Sequence[SystemDesign], where: str) -> str:
    files, name = zip_names(rows), name.removeprefix("submissions/")
    exact = [row for row, file in zip(rows, files, strict=True) if name in (str(row), file, file.removesuffix(".zip"))]
    found = exact or [row for row in rows if fold(name) in (fold(row.system), fold(str(row)))]
    if len(found) != 1:
        fault = "is in several tables" if found else "is no system of the study"
        choices = [file for row, file in zip(rows, files, strict=True) if row in found] or files
        raise UserError(f"{where}: '{name[:100]}' {fault}. Write its zip's name: {', '.join(choices[:20])}.")
    return str(found[0])


def _score(task: str, cell: str, where: str) -> float:
    parts = [part.strip(" %") for part in cell.replace("\N{MINUS SIGN}", "-").split("/")]
    if len(parts) <= 1 + (task in _OF_TWO) and all(map(_NUMBER.fullmatch, parts)):
        value = float(parts[_OF_TWO[task] if parts[1:] else 0].replace(",", "."))
        if abs(value) <= 100:
            return value
    raise UserError(f"{where}: '{cell[:40]}' is no score for {GLUE[task].title}. Write one from 0 to 100, as in 84.5.")
