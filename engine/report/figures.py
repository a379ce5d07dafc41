"""The report's figures. The same results give the same bytes."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from paribus.engine.core.display import one_line
from paribus.engine.report.document import Figure
from paribus.engine.report.score import Score
from paribus.engine.study.design import Design

# Okabe and Ito's, and then Tol's. Greys are for what the study does not pre-train.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933", "#332288")
_GREYS = ("#555555", "#999999", "#000000")
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^DvPX*"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser then finds a font for any script
    "svg.hashsalt": "paribus",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e6ea",
}

Palette = Mapping[str, str]  # by the name of a system
Points = Sequence[tuple[float, float]]


class Line(NamedTuple):
    system: str  # which decides its colour
    table: str  # its dashes
    series: str  # its marker
    path: Points
    marks: Points
    level: float | None = None  # for a score that has no place on the axis, and is drawn across the panel


def palette(design: Design) -> Palette:
    """A system has one colour in every figure."""
    colours, greys, found = cycle(_COLOURS), cycle(_GREYS), {}
    for row in design.rows:
        name = row.without([*design.seeds, *design.sizes, *design.lengths]).system
        if name not in found:
            found[name] = next(colours if any(model.settings.train.steps for model in row.models) else greys)
    for name in (row.without(design.seeds).system for row in design.rows):  # where sizes or lengths name the rows
        if name not in found:
            found[name] = next(colours)
    return found


def scores_figure(
    name: str, caption: str, systems: Sequence[str], panels: Mapping[str, Sequence[Score | None]], colours: Palette
) -> Figure:
    """A panel for each task, on its own scale, so that gaps of a point can be seen."""
    rows, columns = _layout(len(panels))

    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(rows, columns, sharey=True, squeeze=False).flat
        for axes, (title, scores) in zip(grid, panels.items(), strict=False):
            for at, (system, score) in enumerate(zip(systems, scores, strict=True)):
                if score:
                    axes.errorbar(score.mean, at, xerr=score.deviation, fmt="o", capsize=3, color=colours[system])
            axes.set(title=_short(title), ylim=(len(systems) - 0.5, -0.5))
            axes.set_yticks(range(len(systems)), [_short(system) for system in systems])
            axes.locator_params("x", nbins=5)
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.tick_params(axis="x", labelbottom=any(scores))
            axes.grid()
        for axes in canvas.axes[len(panels) :]:
            axes.set_visible(False)

    return _render(name, caption, (1.6 + 2.4 * columns, rows * (0.8 + 0.22 * len(systems))), draw)


def lines_figure(
    name: str, caption: str, labels: tuple[str, str], panels: Mapping[str, Sequence[Line]], colours: Palette
) -> Figure:
    """`labels` are those of the axes. Any but steps are logarithmic."""
    lines = [line for own in panels.values() for line in own]
    dashes, markers = (_styles(lines, field, styles) for field, styles in [("table", _DASHES), ("series", _MARKERS)])
    keys = {line.system: Line2D([], [], color=colours[line.system]) for line in lines}
    keys |= {table: Line2D([], [], color="black", lw=1, linestyle=each) for table, each in dashes.items()}
    keys |= {series: Line2D([], [], color="black", lw=0, ms=4, marker=each) for series, each in markers.items()}
    rows, columns = _layout(len(panels))
    across = min(len(keys), 1 + columns)

    def draw(canvas: Canvas) -> None:
        for place, (title, own) in enumerate(panels.items()):
            axes = canvas.add_subplot(rows, columns, place + 1)
            for line in own:
                colour, style = colours[line.system], dashes.get(line.table, "-")
                if line.level is not None:
                    axes.axhline(line.level, color=colour, lw=1, linestyle=style)
                axes.plot(*np.reshape(line.path, (-1, 2)).T, color=colour, lw=1, linestyle=style)
                axes.plot(*np.reshape(line.marks, (-1, 2)).T, markers.get(line.series, "o"), ms=3.5, color=colour)
            axes.set(title=_short(title), xlabel=labels[0], ylabel="" if place % columns else labels[1])
            _scale(axes, is_logarithmic=labels[0] != "step" and any(line.marks for line in own))
        legend = canvas.legend(
            keys.values(), ["-"] * len(keys), loc="outside lower center", ncols=across, frameon=False
        )
        for text, label in zip(legend.get_texts(), keys, strict=True):
            text.set_text(_short(label))  # given at first, one that starts with `_` would be dropped

    height = 2.7 * rows + 0.22 * math.ceil(len(keys) / across) + 0.1
    return _render(name, caption, (max(1 + 2.9 * columns, 5), height), draw)


def _styles(lines: Sequence[Line], field: str, styles: Sequence[str]) -> dict[str, Any]:
    """None if there is nothing to tell apart, or more than the styles can."""
    names = list(dict.fromkeys(filter(None, (getattr(line, field) for line in lines))))
    return dict(zip(names, styles, strict=False)) if 1 < len(names) <= len(styles) else {}


def _scale(axes: Axes, is_logarithmic: bool) -> None:
    if is_logarithmic:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_major_formatter(
            EngFormatter(sep="") if high < 1e10 else lambda x, _: f"{x:.2g}".replace("+", "")
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params("x", nbins=4)
    axes.grid()


def _layout(panels: int) -> tuple[int, int]:
    columns = 2 if panels == 4 else min(panels, 3)
    return math.ceil(panels / columns), columns


def _render(name: str, caption: str, inches: tuple[float, float], draw: Callable[[Canvas], None]) -> Figure:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        canvas = Canvas(inches, layout="constrained")
        draw(canvas)
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        canvas.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Figure(name, caption, svg.getvalue(), pdf.getvalue())


def _short(text: str) -> str:
    return "\n".join(textwrap.wrap(one_line(text), 34, max_lines=2, placeholder="…"))
