"""GitHub's Markdown, with figures in SVG files beside it."""

import re
from collections.abc import Sequence

from paribus.engine.core.display import Table, one_line
from paribus.engine.report.document import Block, Paragraph, Strong

_MARKUP = re.compile(r"[\\`*\[\]<>|#~$&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=\bwww)\.")
_LIST_ITEM = re.compile(r"^(\d*)([-+=.)])")
_PREFIXES = {"title": "# ", "heading": "## ", "warning": "> "}


def to_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _PREFIXES.get(block.style, "") + _paragraph(block.text)
    if isinstance(block, Table):
        rule = "|" + "".join("---|" if at in block.left else "--:|" for at in range(len(block.header)))
        head, *body = (_row(row, len(block.header)) for row in [block.header, *block.rows])
        return "\n".join([_paragraph(block.caption), "", head, rule, *body])
    return f"![{block.name}]({block.name}.svg)\n\n{_paragraph(block.caption)}"


def _row(cells: list[str], width: int) -> str:
    texts = [f"*{_text(cells[0])}*", *[""] * (width - 1)] if len(cells) == 1 else map(_text, cells)
    return f"| {' | '.join(texts)} |"


def _paragraph(text: str) -> str:
    return _LIST_ITEM.sub(r"\1\\\2", _text(text))


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    return f"**{escaped}**" if isinstance(text, Strong) else escaped
