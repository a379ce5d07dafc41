"""Scores and losses against scale, and the scaling law of each system."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from paribus.engine.core.display import Table
from paribus.engine.laws.fitting import Fit, Fits, Point, fit_laws
from paribus.engine.laws.law_output import law_tables
from paribus.engine.report.document import Block, Paragraph
from paribus.engine.report.figures import Line, Palette, lines_figure
from paribus.engine.report.loss_sections import kinds_of_loss
from paribus.engine.report.phrases import figure, in_flops
from paribus.engine.report.replicates import Pooled, Results, grouped
from paribus.engine.report.standings import Standing
from paribus.engine.study.design import Design, SystemDesign
from paribus.engine.study.study_file import Scale

_LABELS = {"tokens": "pre-training tokens", "flops": "pre-training FLOPs", "parameters": "parameters"}
_BUDGETS = 3

Measure = Callable[[Pooled], float | None]


def curves_section(results: Results, colours: Palette) -> Iterator[Block]:
    design, blocks = results.study.design, list[Block]()
    has_laws = bool(design.sizes and design.lengths)
    fits = fit_laws(grouped_points(results)) if has_laws else {}
    kinds = kinds_of_loss(results.study)
    by_loss = grouped((each for each in results.rows if each.extent.loss), lambda each: kinds[each.system.models[0]])
    for scale in _scales(design):
        lines = partial(_lines, design, scale)
        panels = {title: lines(results.rows, {}, partial(_mean, key)) for key, title in results.titles.items()}
        if panels := {title: own for title, own in panels.items() if own}:
            caption = f"Mean dev scores against {_LABELS[scale]}."
            if any(line.level is not None for own in panels.values() for line in own):
                caption += " A level line has no pre-training, or is a reference."
            blocks.append(lines_figure(f"scores-{scale}", caption, (_LABELS[scale], "score"), panels, colours))
        if panels := {kind: lines(rows, fits, lambda each: each.extent.loss) for kind, rows in by_loss.items()}:
            caption = f"Validation loss against {_LABELS[scale]}. Losses compare only within a panel."
            caption += " Where a law was fitted, the lines are that law." * bool(fits and not design.file.milestones)
            blocks.append(lines_figure(f"losses-{scale}", caption, (_LABELS[scale], "loss, nats"), panels, colours))
    if blocks:
        yield Paragraph("Curves", "heading")
        yield from blocks
        yield from _at_equal_flops(results)
    if fits:
        yield Paragraph("Scaling laws", "heading")
        yield from law_tables(fits)


def law_points(results: Results) -> Iterator[tuple[str, Standing, Point]]:
    """Each finished model that is a system by itself and did not blow up, after the name of its law."""
    design, kinds = results.study.design, kinds_of_loss(results.study)
    finished = (each for each in results.outcomes if all(results.ledger.extent_of(each.system)))
    for name, own in grouped(finished, lambda each: str(_line_of(design, each.row))).items():
        by_model = grouped(own, lambda each: each.system.models[0])
        is_mixed = len({kinds[model] for model in by_model}) > 1  # as when each size has its own vocabulary
        for model, (outcome, *_) in by_model.items():
            if not model.blow_up():
                point = Point(*(value or 0 for value in results.ledger.extent_of(outcome.system)))
                yield name + f" [{kinds[model]}]" * is_mixed, outcome, point


def grouped_points(results: Results) -> dict[str, list[Point]]:
    return {name: [each[2] for each in own] for name, own in grouped(law_points(results), lambda x: x[0]).items()}


def _scales(design: Design) -> Sequence[Scale]:
    if design.file.plot:
        return list(dict.fromkeys(design.file.plot))
    return ["flops"] if design.lengths or design.file.milestones else ["parameters"] if design.sizes else []


def _line_of(design: Design, row: SystemDesign) -> SystemDesign:
    return row.without([*design.seeds, *design.sizes, *design.lengths])


def _mean(key: str, row: Pooled) -> float | None:
    return row.scores[key].mean if key in row.scores else None


def _series(
    design: Design, scale: Scale, rows: Sequence[Pooled], milestones: bool
) -> Iterator[tuple[str, list[Pooled]]]:
    """Each has one system at rising scale, and is named by what stays the same along it."""
    if scale == "parameters":
        fixed, milestones = design.lengths if design.sizes else [], False
    else:  # a milestone has not cooled down, so it lies on its own run's curve alone
        fixed = [*design.sizes, *design.lengths] if milestones else design.sizes if design.lengths else []
    for (_, name), own in grouped(rows, lambda each: (str(_line_of(design, each.row)), each.row.at(fixed))).items():
        stages = [stage for each in own for stage in (*(each.milestones.values() if milestones else ()), each)]
        yield name, sorted(stages, key=lambda each: getattr(each.extent, scale) or 0)


def _lines(design: Design, scale: Scale, rows: Sequence[Pooled], fits: Fits, measure: Measure) -> list[Line]:
    lines = []
    for name, series in _series(design, scale, rows, bool(design.file.milestones)):
        row = _line_of(design, series[0].row)
        found = [(getattr(each.extent, scale), y, each) for each in series if (y := measure(each)) is not None]
        path = marks = [(x, y) for x, y, _ in found if x]
        if isinstance(fit := fits.get(str(row)), Fit) and not design.file.milestones:
            path = [(x, float(fit.law.loss(*np.array(each.extent[:2], float)))) for x, _, each in found if x]
        label = series[0].row.at(design.sizes) if design.sizes and scale != "parameters" else name
        lines += [Line(row.system, row.condition, label, path, marks)] * bool(marks)
        lines += [
            Line(row.system, row.condition, "", [], [], level) for level in {y: None for x, y, _ in found if not x}
        ]
    return lines


def _at_equal_flops(results: Results) -> Iterator[Table]:
    design = results.study.design
    trained = [each for each in results.rows if each.extent.flops and each.scores]
    series = grouped(
        (own for _, own in _series(design, "flops", trained, False)), lambda x: str(_line_of(design, x[0].row))
    )
    spans = [[each.extent.flops or 0 for one in own for each in one] for own in series.values()]
    if len(spans) < 2 or (low := max(map(min, spans))) >= (high := min(map(max, spans))):
        return
    table = Table(
        ["System", *results.titles.values()],
        caption="Scores at equal FLOPs of pre-training, interpolated between finished runs on a logarithmic axis. "
        "Each system takes its best size on each task, which is optimistic.",
    )
    for budget in np.geomspace(low, high, _BUDGETS).clip(low, high).tolist():
        table.add_row(f"{in_flops(budget)} FLOPs")
        for name, own in series.items():
            table.add_row(name, *(figure(score_at(budget, own, key)) for key in results.titles))
    yield table


def score_at(budget: float, series: Sequence[Sequence[Pooled]], key: str) -> float | None:
    """The best among the series that begin within the budget. One that ends before it counts with its last run."""
    curves = [[(each.extent.flops or 0, each.scores[key].mean) for each in own if key in each.scores] for own in series]
    reached = (np.array(curve).T for curve in curves if curve and curve[0][0] <= budget)
    return max((float(np.interp(np.log(budget), np.log(x), y)) for x, y in reached), default=None)
