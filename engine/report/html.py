"""The Markdown report as one page that needs no other file, no script and no network."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape

from markdown_it import MarkdownIt

from paribus.engine.core.display import one_line
from paribus.engine.report.document import Block, Figure, Paragraph
from paribus.engine.report.markdown import to_markdown

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2127; background: #fff; max-width: 68rem; margin: 0 auto;
  padding: 1rem 1.25rem 4rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; }
h2 { font-size: 1.25rem; margin-top: 2.5rem; border-bottom: 1px solid #d5dae0; }
p { max-width: 50rem; }
nav a { margin-right: 1rem; color: #0b5cad; white-space: nowrap; display: inline-block; }
blockquote { border-left: 4px solid #c8501e; background: #fdf3ee; max-width: 50rem; margin: 1rem 0; padding: 1px 1rem; }
figure { margin: 1.5rem 0; overflow-x: auto; }
figure p, .small p { color: #4a535d; font-size: .9rem; margin: .4rem 0; }
img { max-width: max(100%, 36rem); }
table { border-collapse: collapse; font-size: .875rem; border-block: 2px solid #1c2127; overflow-wrap: normal; }
th, td { padding: .25rem .6rem; text-align: left; vertical-align: top; }
th { border-bottom: 1px solid #1c2127; vertical-align: bottom; }
tr:nth-child(even) { background: #f4f6f8; }
tr:has(em) { border-top: 1px solid #aab2bb; }
[style*=right] { white-space: nowrap; font-variant-numeric: tabular-nums; }
</style>"""


def to_html(blocks: Sequence[Block]) -> str:
    """The first block is the title."""
    texts = {at: block for at, block in enumerate(blocks) if isinstance(block, Paragraph)}
    links = [f'<a href="#s{at}">{escape(text.text)}</a>' for at, text in texts.items() if text.style == "heading"]
    title = f"<title>{escape(one_line(texts[0].text))}</title>"
    first, *rest = (_block(block, at) for at, block in enumerate(blocks))
    return "\n".join([_HEAD, title, first, f"<nav>{' '.join(links)}</nav>", *rest, "</html>\n"])


def _block(block: Block, at: int) -> str:
    if isinstance(block, Figure):
        caption, source = escape(block.caption), f"data:image/svg+xml;base64,{b64encode(block.svg).decode()}"
        return f'<figure><img alt="{caption}" src="{source}"><p>{caption}</p></figure>'
    content = _MARKDOWN.render(to_markdown([block]))
    if isinstance(block, Paragraph):
        return f'<div id="s{at}" class="{block.style}">{content}</div>'
    return f"<figure>{content}</figure>"
