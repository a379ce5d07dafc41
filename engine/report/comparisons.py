"""The differences between systems, and which of them hold once their number is allowed for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from scipy.stats import false_discovery_control

from paribus.engine.report.intervals import LEVEL, Gap
from paribus.engine.report.replicates import Pooled, grouped
from paribus.engine.report.standings import Standing

Row = Pooled | Standing


@dataclass(frozen=True)
class Contrast:
    """The first system's mean less the second's."""

    first: Row
    second: Row
    key: str
    gap: Gap
    corrected_p: float | None  # None if neither system did more than give a constant answer

    @property
    def holds(self) -> bool:
        return self.corrected_p is not None and self.corrected_p < LEVEL

    @property
    def pretraining_seeds(self) -> int:
        return min(each.scores[self.key].pretraining_seeds for each in (self.first, self.second))


def contrasts(rows: Sequence[Row]) -> list[Contrast]:
    """The systems of each table, and then each system against its own first appearance."""
    tables, firsts = grouped(rows, lambda each: each.row.condition), grouped(rows, lambda each: each.row.system)
    pairs = [pair for table in tables.values() for pair in combinations(table, 2)]
    pairs += [(firsts[each.row.system][0], each) for each in rows if firsts[each.row.system][0] is not each]
    pairs = [(first, second) for first, second in pairs if not _is_repeated(first, second)]
    cells = [(first, second, key) for first, second in pairs for key in first.scores if key in second.scores]
    gaps = {(first, second, key): first.scores[key].less(second.scores[key]) for first, second, key in cells}
    tested = [cell for cell in cells if _is_informative(*cell)]
    # Benjamini and Hochberg's rule: of the differences that hold, at most 5% are expected to be false.
    corrected = dict(zip(tested, false_discovery_control([gaps[cell].p for cell in tested]).tolist(), strict=True))
    return [Contrast(*cell, gaps[cell], corrected.get(cell)) for cell in cells]


def _is_repeated(first: Row, second: Row) -> bool:
    """As a reference or a control is from table to table. `differences.csv` keeps such rows."""
    units = [(each.system.grids, each.system.pairs) for each in (first, second) if isinstance(each, Pooled)]
    return bool(units) and units[0] == units[-1]


def _is_informative(first: Row, second: Row, key: str) -> bool:
    return not all(first.scores[key].constant + second.scores[key].constant)
