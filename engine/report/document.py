"""What a report is made of. All text is plain: each format escapes it."""

from dataclasses import dataclass, field
from typing import Literal


class Strong(str):
    """A cell to set in bold."""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["plain", "warning", "small"] = "plain"


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]  # a row of one cell heads a group
    numeric: range = range(0)  # the columns of figures


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    svg: bytes
    pdf: bytes


Block = Heading | Paragraph | Table | Figure


@dataclass(frozen=True)
class Document:
    title: str
    blocks: list[Block] = field(default_factory=list)


def one_line(text: str) -> str:
    """Without line breaks and control characters, which no format could show."""
    return " ".join("".join(" " if ord(char) < 32 or 127 <= ord(char) < 160 else char for char in text).split())
