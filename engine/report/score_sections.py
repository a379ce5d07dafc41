"""The report's sections on scores: dev, the differences between systems, and test."""

from collections.abc import Iterator, Sequence

from paribus.data.tasks.catalog import GLUE
from paribus.engine.core.display import Table, one_line
from paribus.engine.finetune.chosen_tasks import EIGHT, average
from paribus.engine.report import published
from paribus.engine.report.bootstrap import RESAMPLES
from paribus.engine.report.document import Block, Paragraph, Strong
from paribus.engine.report.figures import scores_figure
from paribus.engine.report.leaderboard import TestScores
from paribus.engine.report.standings import AVERAGE, Gap, Results, Standing

_METRICS = {"accuracy": "accuracy", "f1": "F1", "matthews": "Matthews correlation", "spearman": "Spearman correlation"}
_MISSING = "–"


def dev_section(results: Results) -> Iterator[Block]:
    tasks, titles = results.study.tasks, column_titles(results)
    if not tasks:
        return
    by_metric = {name: [task.title for task in tasks if task.metric == metric] for metric, name in _METRICS.items()}
    metrics = "; ".join(f"{name} for {', '.join(names)}" for name, names in by_metric.items() if names)
    yield Paragraph("Dev scores", "heading")
    yield Paragraph(
        f"Scores are times 100: {metrics}. {_average_note(results)} Dev scores do not compare with test scores."
    )
    for number, (condition, outcomes) in enumerate(results.tables().items(), 1):
        caption = "Mean and sample deviation over the fine-tuning seeds of the setting with the best mean"
        yield _dev_table(outcomes, titles, f"Table {number}. {caption}{_at(condition)}.")
        if any(outcome.scores for outcome in outcomes):
            panels = {title: [outcome.scores.get(key) for outcome in outcomes] for key, title in titles.items()}
            caption = f"The means of Table {number}. Bars are one deviation; each panel has its own scale."
            systems = [outcome.row.system for outcome in outcomes]
            yield scores_figure(f"scores-{number}", f"Figure {number}. {caption}", systems, panels)

    yield Paragraph("Best runs", "heading")
    for condition, outcomes in results.tables().items():
        bests = {each.row.system: {key: score.best for key, score in each.scores.items()} for each in outcomes}
        rows = [[system, *(_figure(best.get(key)) for key in titles)] for system, best in bests.items()]
        caption = "It is selected on dev, so its score is optimistic. An ensemble joins its members' best runs."
        yield Table(["System", *titles.values()], rows, f"The best run of each grid{_at(condition)}. {caption}")


def dev_summary(results: Results) -> Iterator[str]:
    """For the terminal."""
    for condition, outcomes in results.tables().items():
        yield f"\nDev means over seeds{one_line(_at(condition))}\n{_dev_table(outcomes, column_titles(results))}"
    yield f"\n{one_line(_average_note(results))}"


def column_titles(results: Results) -> dict[str, str]:
    if not results.study.tasks:
        return {}
    title = "Average" if _is_whole(results) else f"Average of {len(results.averaged)}"
    return {task.name: task.title for task in results.study.tasks} | {AVERAGE: title}


def _average_note(results: Results) -> str:
    if _is_whole(results):
        return "The average is over GLUE's eight tasks, with MNLI matched."
    names = ", ".join(task.title for task in results.study.tasks if task.name in results.averaged)
    return f"The average is not GLUE's, which has eight tasks: it is over {names}."


def _dev_table(outcomes: Sequence[Standing], titles: dict[str, str], caption: str = "") -> Table:
    def cell(outcome: Standing, key: str) -> str:
        if (score := outcome.scores.get(key)) is None:
            return "no score" if key in outcome.grids else _MISSING
        text = _figure(score.mean) + ("" if score.deviation is None else f" ± {score.deviation:.1f}")
        means = [other.scores[key].mean for other in outcomes if key in other.scores]
        return Strong(text) if score.mean == max(means) > min(means) else text

    rows = [[outcome.row.system, *(cell(outcome, key) for key in titles)] for outcome in outcomes]
    return Table(["System", *titles.values()], rows, caption)


def differences_section(results: Results) -> Iterator[Block]:
    titles, rows, group = column_titles(results), [], ""
    for first, second, gaps in results.pairs():
        is_within = first.row.condition == second.row.condition
        if group != (group := first.row.condition if is_within else "Between tables"):
            rows.append([group])
        names = (first.row.system, second.row.system) if is_within else (str(first.row), str(second.row))
        clear = {key: gap for key, gap in gaps.items() if key != AVERAGE and gap.is_clear}
        tasks = ", ".join(f"{titles[key]} {_figure(gap.difference, '+')}" for key, gap in clear.items())
        rows.append([*names, *_gap_cells(gaps.get(AVERAGE)), tasks or "none"])
    if rows:
        yield Paragraph("Differences", "heading")
        yield Paragraph(
            f"The 95% intervals come from {RESAMPLES:,} paired bootstrap resamples of the dev examples, widened by "
            "Student's t for the spread between fine-tuning seeds. They leave out the luck of pre-training and the "
            "choice of settings on dev, and are not corrected for the number of comparisons."
        )
        if any(score.deviation is None for outcome in results.outcomes for score in outcome.scores.values()):
            yield Paragraph("Some scores rest on one fine-tuning seed, so their intervals are too narrow.", "warning")
        header = ["First", "Second", titles[AVERAGE], "Interval", "Tasks whose interval excludes 0"]
        caption = "The first system's mean less the second's. Bold: the interval excludes 0."
        yield Table(header, rows, caption, left=(0, 1, 4))


def test_section(results: Results, scores: TestScores) -> Iterator[Block]:
    if not scores:
        return
    header = ["System", *(GLUE[task].title for task in published.TASKS), "Average"]
    yield Paragraph("Test scores", "heading")
    yield Paragraph(
        "The leaderboard's scores for each system's best runs, beside the rows that Nityasya et al. (2023) published "
        f"for BERT-Base on 3.3 billion words. {published.DOUBT}"
    )
    for condition, outcomes in results.tables().items():
        steps = max(model.settings.train.steps for outcome in outcomes for model in outcome.system.models)
        steps = steps if steps in published.RERUNS else max(published.RERUNS)
        rows = [["This study"], *(_test_row(each.row.system, scores.get(str(each.row), {})) for each in outcomes)]
        groups = {f"The paper's reruns, at {steps:,} steps": published.RERUNS[steps]}
        groups |= {"The original publications": published.ORIGINAL} if steps == max(published.RERUNS) else {}
        for title, group in groups.items():
            rows += [[title], *([name, *map(_figure, values)] for name, values in group.items())]
        yield Table(header, rows, f"GLUE test scores{_at(condition)}.")


def _test_row(system: str, scores: dict[str, float]) -> list[str]:
    return [system, *(_figure(scores.get(task)) for task in published.TASKS), _figure(average(scores, EIGHT))]


def _at(condition: str) -> str:
    return f", at {condition}" if condition else ""


def _is_whole(results: Results) -> bool:
    return set(results.averaged) == set(EIGHT)


def _gap_cells(gap: Gap | None) -> tuple[str, str]:
    if gap is None:
        return _MISSING, _MISSING
    difference = _figure(gap.difference, "+")
    return Strong(difference) if gap.is_clear else difference, f"{_figure(gap.low, '+')} to {_figure(gap.high, '+')}"


def _figure(value: float | None, sign: str = "") -> str:
    return _MISSING if value is None else f"{round(value, 1) + 0.0:{sign}.1f}".replace("-", "\N{MINUS SIGN}")
