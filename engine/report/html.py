"""One page that needs no other file, no script and no network."""

from base64 import b64encode
from html import escape

from paribus.engine.report.document import Block, Document, Heading, Paragraph, Strong, Table, one_line

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2127; background: #fff; max-width: 68rem; margin: 0 auto;
  padding: 1rem 1.25rem 4rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; }
h2 { font-size: 1.25rem; margin-top: 2.5rem; border-bottom: 1px solid #d5dae0; }
p, figcaption { max-width: 50rem; }
nav a { margin-right: 1rem; color: #0b5cad; white-space: nowrap; display: inline-block; }
.warning { border-left: 4px solid #c8501e; background: #fdf3ee; padding: .5rem .75rem; }
figure { margin: 1.5rem 0; }
figcaption, .small { color: #4a535d; font-size: .9rem; margin: .4rem 0; }
img { max-width: 100%; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: .875rem; border-block: 2px solid #1c2127; overflow-wrap: normal; }
th, td { padding: .25rem .6rem; text-align: left; vertical-align: top; }
thead th { border-bottom: 1px solid #1c2127; vertical-align: bottom; }
tbody tr:nth-child(even) { background: #f4f6f8; }
tbody th { font-weight: normal; font-style: italic; border-top: 1px solid #aab2bb; }
.figure { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
"""


def to_html(document: Document) -> str:
    headings = [(at, block) for at, block in enumerate(document.blocks) if isinstance(block, Heading)]
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(document.title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{_text(document.title)}</h1>",
        "<nav>" + " ".join(f'<a href="#s{at}">{_text(heading.text)}</a>' for at, heading in headings) + "</nav>",
        *(_block(block, at) for at, block in enumerate(document.blocks)),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _block(block: Block, at: int) -> str:
    if isinstance(block, Heading):
        return f'<h2 id="s{at}">{_text(block.text)}</h2>'
    if isinstance(block, Paragraph):
        return f'<p class="{block.style}">{_text(block.text)}</p>'
    caption = f"<figcaption>{_text(block.caption)}</figcaption>"
    if isinstance(block, Table):
        head, body = _row(block, block.header, "th"), "\n".join(_row(block, row, "td") for row in block.rows)
        table = f"<table>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        return f'<figure>{caption}<div class="scroll">{table}</div></figure>'
    source = f"data:image/svg+xml;base64,{b64encode(block.svg).decode()}"
    return f'<figure><img alt="{_text(block.caption)}" src="{source}">{caption}</figure>'


def _row(table: Table, cells: list[str], tag: str) -> str:
    if len(cells) == 1:
        return f'<tr><th colspan="{len(table.header)}">{_text(cells[0])}</th></tr>'
    openings = (f'<{tag} class="figure">' if at in table.numeric else f"<{tag}>" for at in range(len(cells)))
    return (
        "<tr>" + "".join(f"{start}{_text(cell)}</{tag}>" for start, cell in zip(openings, cells, strict=True)) + "</tr>"
    )


def _text(text: str) -> str:
    escaped = escape(one_line(text))
    return f"<strong>{escaped}</strong>" if isinstance(text, Strong) else escaped
