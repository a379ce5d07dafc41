"""What a report is made of. All text is plain: each format escapes it."""

from dataclasses import dataclass
from typing import Literal

from paribus.engine.core.display import Table


class Strong(str):
    """A cell to set in bold."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["title", "heading", "plain", "warning", "small"] = "plain"


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    svg: bytes
    pdf: bytes


Block = Paragraph | Table | Figure  # in a table, a row of one cell heads a group
