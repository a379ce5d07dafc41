"""The report's figures as CSV: a record a line, unrounded."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product

from paribus.data.loader.objectives.notation import plain
from paribus.engine.audit.verdicts import Audit
from paribus.engine.core.display import one_line
from paribus.engine.finetune.chosen_tasks import average
from paribus.engine.report.comparisons import Contrast, contrasts
from paribus.engine.report.cost import SystemCost
from paribus.engine.report.curves import law_points
from paribus.engine.report.findings import differences_of
from paribus.engine.report.leaderboard import TestScores
from paribus.engine.report.loss_sections import Losses
from paribus.engine.report.replicates import Results, grouped
from paribus.engine.report.standings import AVERAGE
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining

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


def scores_sheet(results: Results, test_scores: TestScores) -> Sheet:
    yield "table", "system", "task", "dev_mean", "dev_deviation", "seeds", "best_selected_on_dev", "test"
    for outcome in results.outcomes:
        given = test_scores.get(str(outcome.row), {})
        test = given | {AVERAGE: average(given, results.averaged)}
        for key in results.all_titles:
            score = outcome.scores.get(key)
            figures = (score.mean, score.deviation, len(score.by_seed), score.best) if score else (None,) * 4
            yield outcome.row.condition, outcome.row.system, results.key_in_files(key), *figures, test.get(key)


def differences_sheet(results: Results) -> Sheet:
    yield "first_table", "first", "second_table", "second", "task", "difference", "low", "high"
    for each in contrasts(results.outcomes):
        names = each.first.row.condition, each.first.row.system, each.second.row.condition, each.second.row.system
        yield *names, results.key_in_files(each.key), each.gap.difference, each.gap.low, each.gap.high


def comparisons_sheet(results: Results, found: Sequence[Contrast]) -> Sheet:
    """With the pre-training seeds taken together."""
    records = differences_of(results, found)
    yield from ([*record] for record in records[:1])
    yield from ([*record.values()] for record in records)


def results_sheet(results: Results) -> Sheet:
    """With the pre-training seeds taken together, and the milestones."""
    yield (
        "table",
        "system",
        "milestone",
        "parameters",
        "tokens",
        "flops",
        "task",
        "mean",
        "deviation",
        "pretraining_seeds",
    )
    for final in results.rows:
        for milestone, each in [*final.milestones.items(), (None, final)]:
            facts = each.row.condition, each.row.system, milestone, *each.extent[:3]
            for key, score in each.scores.items():
                yield *facts, results.key_in_files(key), score.mean, score.deviation, score.pretraining_seeds
            if each.extent.loss:
                yield *facts, "validation loss", each.extent.loss, None, len(each.replicates)


def pairs_sheet(results: Results) -> Sheet:
    yield "table", "system", "pairs", "level", "name", "accuracy"
    for outcome, pairs in product(results.outcomes, results.study.pairs):
        if (margins := outcome.margins.get(pairs.name)) is not None:
            for level, split in [("phenomenon", pairs.by_phenomenon), ("paradigm", pairs.by_paradigm)]:
                yield from (
                    (outcome.row.condition, outcome.row.system, pairs.name, level, *x) for x in split(margins).items()
                )


def points_sheet(results: Results) -> Sheet:
    """What `paribus fit` reads."""
    yield "system", "objective", "parameters", "tokens", "flops", "loss", "seed"
    for name, outcome, point in law_points(results):
        settings = outcome.system.models[0].settings
        yield name, plain(settings.objective), *point, settings.seed


def compute_sheet(results: Results, costs: Mapping[str, SystemCost]) -> Sheet:
    yield "table", "system", *SystemCost.__annotations__
    for row in results.study.design.rows:
        yield row.condition, row.system, *asdict(costs[str(row)]).values()


def losses_sheet(study: Study, losses: Mapping[Pretraining, Losses]) -> Sheet:
    yield "model", "split", "step", "loss"
    for models in grouped(losses, lambda model: tuple(model.settings.objectives)).values():
        for model, (split, at) in product(models, [("train", 0), ("validation", 1)]):
            label = study.label(model)
            yield from ((label, split, *point) for point in losses[model][at])


def audit_sheet(audits: Mapping[str, Audit]) -> Sheet:
    yield "factor", "verdict", "reason", "run", "value"
    for audit in audits.values():
        for each in audit.differences:
            yield from (
                (each.factor, each.verdict, each.reason, *pair) for pair in zip(audit.runs, each.values, strict=True)
            )
        yield from ((factor, "equal", None, None, value) for factor, value in audit.equal.items())
