"""GitHub's Markdown, with figures in SVG files beside it."""

import re

from paribus.engine.report.document import Block, Document, Heading, Paragraph, Strong, Table, one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|#~$&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=\bwww)\.")
_LIST_ITEM = re.compile(r"^(\d*)([-+=.)])")


def to_markdown(document: Document) -> str:
    return "\n\n".join([f"# {_text(document.title)}", *map(_block, document.blocks)]) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_text(block.text)}"
    if isinstance(block, Paragraph):
        return "> " * (block.style == "warning") + _paragraph(block.text)
    if isinstance(block, Table):
        rule = "|" + "".join("--:|" if at in block.numeric else "---|" for at in range(len(block.header)))
        rows = [_row(row, len(block.header)) for row in [block.header, *block.rows]]
        return "\n".join([_paragraph(block.caption), "", rows[0], rule, *rows[1:]])
    return f"![{block.name}]({block.name}.svg)\n\n{_paragraph(block.caption)}"


def _row(cells: list[str], width: int) -> str:
    texts = [f"*{_text(cells[0])}*", *[""] * (width - 1)] if len(cells) == 1 else map(_text, cells)
    return f"| {' | '.join(texts)} |"


def _paragraph(text: str) -> str:
    return _LIST_ITEM.sub(r"\1\\\2", _text(text))


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    return f"**{escaped}**" if isinstance(text, Strong) else escaped
