"""The report's figures. The same results give the same bytes."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure as Canvas

from paribus.engine.core.display import one_line
from paribus.engine.report.document import Figure
from paribus.engine.report.standings import Score

Curve = Sequence[tuple[int, float]]

_COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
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
_POINTS = 200  # of a curve


def scores_figure(
    name: str, caption: str, systems: Sequence[str], panels: Mapping[str, Sequence[Score | None]]
) -> Figure:
    """A panel for each task, on its own scale, so that gaps of a point can be seen."""
    columns = len(panels) if len(panels) <= 4 else 3
    rows = math.ceil(len(panels) / columns)

    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(rows, columns, sharey=True, squeeze=False).flat
        for axes, (title, scores) in zip(grid, panels.items(), strict=False):
            for at, score in enumerate(scores):
                if score:
                    axes.errorbar(score.mean, at, xerr=score.deviation, fmt="o", capsize=3, color=_colour(at))
            axes.set(title=_short(title), ylim=(len(systems) - 0.5, -0.5))
            axes.set_yticks(range(len(systems)), [_short(system) for system in systems])
            axes.locator_params("x", nbins=5)
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.tick_params(axis="x", labelbottom=any(scores))
            axes.grid()
        for axes in canvas.axes[len(panels) :]:
            axes.set_visible(False)

    return _render(name, caption, (1.6 + 2.4 * columns, rows * (0.8 + 0.22 * len(systems))), draw)


def losses_figure(name: str, caption: str, panels: Mapping[str, Mapping[str, tuple[Curve, Curve]]]) -> Figure:
    """A panel for each objective, with each model's training and validation losses."""
    rows, columns = -(-len(panels) // 3), min(len(panels), 3)

    def draw(canvas: Canvas) -> None:
        for place, (title, models) in enumerate(panels.items()):
            axes = canvas.add_subplot(rows, columns, place + 1)
            lines = []
            for at, (training, validation) in enumerate(models.values(), 1):
                parts = np.array_split(np.array(training), min(len(training), _POINTS))
                lines += axes.plot(*np.array([part.mean(0) for part in parts]).T, linewidth=1, color=_colour(at))
                axes.plot(*np.array(validation).reshape(-1, 2).T, "o", markersize=3, color=_colour(at))
            legend = axes.legend(lines, ["model"] * len(lines), frameon=False, fontsize=8)
            for text, label in zip(legend.get_texts(), models, strict=True):
                text.set_text(_short(label))  # given at first, one that starts with `_` would be dropped
            axes.set(title=title, xlabel="step", ylabel="" if place % columns else "loss, nats a target")
            axes.locator_params("x", nbins=4)
            axes.grid()

    return _render(name, caption, (0.4 + 2.9 * columns, 2.8 * rows), draw)


def _render(name: str, caption: str, inches: tuple[float, float], draw: Callable[[Canvas], None]) -> Figure:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        canvas = Canvas(inches, layout="constrained")
        draw(canvas)
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        canvas.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Figure(name, caption, svg.getvalue(), pdf.getvalue())


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _short(text: str) -> str:
    return "\n".join(textwrap.wrap(one_line(text), 34, max_lines=2, placeholder="…"))
