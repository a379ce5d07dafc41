"""The report's figures as CSV: a record a line, unrounded."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from paribus.engine.audit.verdicts import Audit
from paribus.engine.core.display import one_line
from paribus.engine.finetune.chosen_tasks import average
from paribus.engine.report.cost import SystemCost
from paribus.engine.report.leaderboard import TestScores
from paribus.engine.report.method_sections import Curves
from paribus.engine.report.score_sections import column_titles
from paribus.engine.report.standings import AVERAGE, Results

Sheet = Iterator[Sequence[object]]  # the header first


def to_csv(sheet: Sheet) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in sheet)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _task(key: str, results: Results) -> str:
    return column_titles(results)[key].lower() if key == AVERAGE else key


def scores_sheet(results: Results, test_scores: TestScores) -> Sheet:
    yield "table", "system", "task", "dev_mean", "dev_deviation", "seeds", "best_selected_on_dev", "test"
    for outcome in results.outcomes:
        given = test_scores.get(str(outcome.row), {})
        test = given | {AVERAGE: average(given, results.averaged)}
        for key in column_titles(results):
            score = outcome.scores.get(key)
            figures = (score.mean, score.deviation, len(score.by_seed), score.best) if score else (None,) * 4
            yield outcome.row.condition, outcome.row.system, _task(key, results), *figures, test.get(key)


def differences_sheet(results: Results) -> Sheet:
    yield "first_table", "first", "second_table", "second", "task", "difference", "low", "high"
    for first, second, gaps in results.pairs():
        names = first.row.condition, first.row.system, second.row.condition, second.row.system
        yield from ((*names, _task(key, results), gap.difference, gap.low, gap.high) for key, gap in gaps.items())


def compute_sheet(results: Results, costs: Mapping[str, SystemCost]) -> Sheet:
    yield "table", "system", *SystemCost.__annotations__
    for row in results.study.design.rows:
        yield row.condition, row.system, *asdict(costs[str(row)]).values()


def losses_sheet(curves: Curves) -> Sheet:
    yield "model", "split", "step", "loss"
    for models in curves.values():
        for model, both in models.items():
            for split, curve in zip(("train", "validation"), both, strict=True):
                yield from ((model, split, *point) for point in curve)


def audit_sheet(audits: Mapping[str, Audit]) -> Sheet:
    yield "factor", "verdict", "reason", "run", "value"
    for audit in audits.values():
        for each in audit.differences:
            yield from (
                (each.factor, each.verdict, each.reason, *pair) for pair in zip(audit.runs, each.values, strict=True)
            )
        yield from ((factor, "equal", None, None, value) for factor, value in audit.equal.items())
