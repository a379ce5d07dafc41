"""An article whose tables can be lifted into a paper. Text beyond Latin needs lualatex or xelatex, and a font."""

import re
from collections.abc import Sequence

from paribus.engine.core.display import Table, one_line
from paribus.engine.report.document import Block, Paragraph, Strong

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,booktabs,graphicx,iftex,longtable}
\ifPDFTeX\usepackage[T1]{fontenc}\else\usepackage{fontspec}\fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\newcommand{\fit}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}"""

_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
_WORDS |= {"|": "textbar", '"': "textquotedbl", "`": "textasciigrave", "±": "textpm", "×": "texttimes"}
_ESCAPES = {char: f"\\{char}" for char in "#$%&_{}"} | {char: f"\\{word}{{}}" for char, word in _WORDS.items()}
_ESCAPES |= {char: f"{{{char}}}" for char in "[]*"}  # after a row's end, they would be its options
_ESCAPES |= {"\N{MINUS SIGN}": "$-$"}
_LIGATURE = re.compile(r"([-,'])(?=\1)")

_STYLES = {
    "title": r"{\Large\bfseries %s\par}",
    "heading": r"\section*{%s}",
    "plain": r"{\normalfont %s\par}",
    "warning": r"{\itshape %s\par}",
    "small": r"{\footnotesize\raggedright %s\par}",
}
_LONG_ROWS, _LONG_CELL = 30, 40


def to_latex(blocks: Sequence[Block]) -> str:
    return "\n\n".join([_PREAMBLE, *map(_block, blocks), r"\end{document}"]) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _STYLES[block.style] % _text(block.text)
    caption = rf"{{\small {_text(block.caption)}\par}}"
    if isinstance(block, Table):
        return _table(block, caption)
    return _unbroken(rf"\fit{{\includegraphics{{{block.name}.pdf}}}}\par", caption)


def _table(table: Table, caption: str) -> str:
    """A table of figures shrinks to the page. One with long text wraps it, and may run over several pages."""
    width = len(table.header)
    lengths = [max(len(row[at]) for row in [table.header, *table.rows] if len(row) == width) for at in range(width)]
    head, *body = (_row(row, width) for row in [table.header, *table.rows])
    if len(body) <= _LONG_ROWS and max(lengths) <= _LONG_CELL:
        columns = "".join("l" if at in table.left else "r" for at in range(width))
        rows = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return _unbroken(caption + r"\smallskip", rf"\fit{{\begin{{tabular}}{{{columns}}}", *rows, r"\end{tabular}}")
    shares = [min(length, _LONG_CELL) + 4 for length in lengths]
    columns = "".join(
        rf">{{\ragged{'right' if at in table.left else 'left'}\arraybackslash}}"
        rf"p{{\dimexpr{share / sum(shares):.3f}\linewidth-2\tabcolsep}}"
        for at, share in enumerate(shares)
    )
    rows = [r"\toprule", head, r"\midrule\endhead", *body, r"\bottomrule"]
    return "\n".join([caption, rf"{{\footnotesize\begin{{longtable}}{{{columns}}}", *rows, r"\end{longtable}}"])


def _unbroken(*lines: str) -> str:
    return "\n".join([r"\medskip\begin{minipage}{\linewidth}", *lines, r"\end{minipage}"])


def _row(cells: list[str], width: int) -> str:
    if len(cells) == 1:
        return rf"\multicolumn{{{width}}}{{l}}{{\emph{{{_text(cells[0])}}}}} \\"
    return " & ".join(map(_text, cells)) + r" \\"


def _text(text: str) -> str:
    escaped = _LIGATURE.sub(r"\1{}", "".join(_ESCAPES.get(char, char) for char in one_line(text)))
    escaped = "{}" + escaped if escaped.startswith("(") else escaped  # booktabs' rules take options in parentheses
    return rf"\textbf{{{escaped}}}" if isinstance(text, Strong) else escaped
