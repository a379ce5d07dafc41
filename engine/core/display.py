"""Tables and quantities, as people read them."""

import io
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import rich.table
from rich.console import Console
from rich.text import Text


@dataclass
class Table:
    """Every cell is plain text, never markup. `str` lays it out for a terminal or a log."""

    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    caption: str = ""
    left: Container[int] = (0,)  # the columns of words; the others hold figures, and are aligned right

    def add_row(self, *cells: str) -> None:
        self.rows.append(list(cells))

    def __str__(self) -> str:
        grid = rich.table.Table.grid(padding=(0, 2))
        for at in range(len(self.header)):
            grid.add_column(justify="left" if at in self.left else "right")
        for row in [self.header, *self.rows]:
            grid.add_row(*(Text(one_line(cell)) for cell in row))
        text = io.StringIO()
        Console(file=text, width=1 << 20, force_terminal=False, force_jupyter=False).print(grid)  # so no cell wraps
        return "\n".join(map(str.rstrip, (text.getvalue() + self.caption).splitlines()))


def one_line(text: str) -> str:
    """Without line breaks and control characters, which no format could show."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def scaled(value: float, units: Mapping[str, float]) -> str:
    """In the largest unit that `value` reaches, as in "1.5 min". The units' sizes must rise."""
    reached = [name for name, size in units.items() if size <= value]
    name = reached[-1] if reached else next(iter(units))
    return f"{value / units[name]:,.1f} {name}"
