"""How the report spells numbers and lists."""

from collections.abc import Iterable

from paribus.engine.core.display import scaled
from paribus.engine.report.intervals import Gap

MISSING = "–"

_MOST_LISTED = 8


def figure(value: float | None, sign: str = "") -> str:
    """A score."""
    return MISSING if value is None else f"{round(value, 1) + 0.0:{sign}.1f}".replace("-", "\N{MINUS SIGN}")


def interval(gap: Gap) -> str:
    return "no spread" if gap.low == gap.high else f"{figure(gap.low, '+')} to {figure(gap.high, '+')}"


def amount(value: float | None) -> str:
    """Of parameters or tokens, as in 4.4M."""
    if not value:
        return MISSING if value is None else "0"
    return scaled(value, {"k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}).replace(" ", "")


def in_flops(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2e}" if value else "0"


def at(condition: str) -> str:
    return f", at {condition}" if condition else ""


def joined_up(names: Iterable[str]) -> str:
    *others, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_LISTED:
        others, last = distinct[: _MOST_LISTED - 1], f"{len(distinct) - _MOST_LISTED + 1:,} more"
    return f"{', '.join(others)} and {last}" if others else last
