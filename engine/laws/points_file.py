"""Points from a user's table, or from the one that a study's report holds."""

import re
from collections import defaultdict
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.io.plurals import counted
from paribus.data.tasks.labels import MISSING
from paribus.data.tasks.spelling import fold_label
from paribus.data.tasks.tables import Columns, read_table
from paribus.engine.core.messages import say
from paribus.engine.laws.law import Point

POINTS = "points.csv"  # in a study's report
MOST_POINTS = 2000
RANGE = (1e-9, 1e30)  # wide enough for any unit, and narrow enough that no power of a number overflows

_REQUIRED = {"parameters": ("parameters", "params"), "tokens": ("tokens",), "loss": ("loss",)}
_NAMES = ("system", "objective")
_SUFFIXES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_NO_LOSS = (*MISSING, "inf", "infinity", "#n/a", "none", "-")

Cells = dict[str, str]  # a row, by column


def read_points(path: Path) -> dict[str, list[Point]]:
    """By the name of their law, which is empty if the table names none."""
    table, rows = _read_rows(_table_at(path))
    # No loss reaches 1,000, so a comma in one is a decimal mark. That settles what 1,500 or 1.500 parameters are.
    decimal = "," if any("," in row["loss"] for row in rows.values()) else "."
    objectives, spellings = defaultdict(set), dict[tuple[str, str], str]()
    for row in rows.values():
        for column in row.keys() & _NAMES:  # `MLM` is `mlm`, and the first spelling stands
            row[column] = spellings.setdefault((column, fold_label(row[column])), row[column])
        objectives[row.get("system")].add(row.get("objective"))

    laws: dict[str, list[Point]] = {}
    for place, row in rows.items():
        try:
            points = laws.setdefault(_name(row, is_mixed=len(objectives[row.get("system")]) > 1), [])
            if row["loss"].lower() not in _NO_LOSS:
                points.append(_point(row, decimal))
        except DataError as error:
            raise DataError(f"{table.where(place)}: {error}") from None
    if lost := len(rows) - sum(map(len, laws.values())):
        say(f"Left out {counted(lost, 'row')} with no loss.")
    return laws


def _table_at(path: Path) -> Path:
    if not path.is_dir():
        return path
    if not (path / "study.json").exists():
        raise DataError(f"{path} is a folder, but not a study. Give a study, or a CSV of parameters, tokens and loss.")
    if not (table := path / "report" / POINTS).exists():
        raise DataError(f"{table} does not exist. To write it, run the study's command with `--only report`.")
    return table


def _read_rows(path: Path) -> tuple[Columns, dict[int, Cells]]:
    """Rows by their place in the file. An optional column that is empty throughout counts as absent."""
    table = read_table(path, list(_REQUIRED.values()))
    if len(table.rows) > MOST_POINTS:
        raise DataError(
            f"{path} has {len(table.rows):,} rows, and at most {MOST_POINTS:,} can be fitted. "
            "Give only the last loss of each run."
        )
    columns = _REQUIRED | {name: (name,) for name in ("flops", *_NAMES) if name in table.header}
    table = read_table(path, list(columns.values()))
    for place, fault in table.broken:
        raise DataError(f"{table.where(place)}: {fault}. Correct the row, or remove it.")
    if not table.rows:
        raise DataError(f"{path} has no points. It needs a row for each finished run.")
    used = {name: at for at, name in enumerate(columns) if name in _REQUIRED or any(row[at] for row in table.rows)}
    rows = ({name: row[at] for name, at in used.items()} for row in table.rows)
    return table, dict(zip(table.places, rows, strict=True))


def _name(row: Cells, is_mixed: bool) -> str:
    """Losses of two objectives never share a law, even under one system's name."""
    columns = [column for column in _NAMES if column in row][: 1 + is_mixed]
    for column in columns:
        if not row[column]:
            raise DataError(f"`{column}` is empty, though other rows have one. Fill it in on every row.")
    return ", ".join(re.sub(r"^'(?=[=+@-])", "", row[column]) for column in columns)  # a spreadsheet's guard


def _point(row: Cells, decimal: str) -> Point:
    parameters, tokens, loss = (_number(row, column, decimal) for column in _REQUIRED)
    flops = _number(row, "flops", decimal) if "flops" in row else 6 * parameters * tokens
    return Point(parameters, tokens, flops, loss)


def _number(row: Cells, column: str, decimal: str) -> float:
    """As in 124000000, 124,000,000, 1.24E+08 and 124M."""
    separator = rf"[\s_'’{'.' if decimal == ',' else ','}]"
    whole = r"\d*" if column == "loss" else rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|\d*"
    pattern = rf"\+?(?=[{decimal}]?\d)({whole})(?:[{decimal}](\d*))?(e[+-]?\d+)?\s?([kmbgt]?)"
    if found := re.fullmatch(pattern, row[column].lower()):
        digits, fraction, exponent, suffix = found.groups("")
        value = float(f"{re.sub(separator, '', digits)}.{fraction}{exponent}") * _SUFFIXES[suffix]
        if RANGE[0] <= value <= RANGE[1]:
            return value
    raise DataError(
        f"`{column}` is {row[column][:40]!r}. Give a number from {RANGE[0]:g} to {RANGE[1]:g}, "
        f"such as 1{decimal}5e6, with the same decimal mark in all rows."
    )
