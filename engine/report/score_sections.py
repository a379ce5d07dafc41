"""The report's sections on scores: dev, minimal pairs, the differences between systems, and test."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from paribus.data.tasks.catalog import GLUE
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.engine.core.display import Table, one_line
from paribus.engine.finetune.chosen_tasks import EIGHT, average
from paribus.engine.finetune.scores import METRIC_NAMES, constant_score
from paribus.engine.inference.scoring import scorer_of
from paribus.engine.report import published
from paribus.engine.report.bootstrap import RESAMPLES
from paribus.engine.report.comparisons import Contrast
from paribus.engine.report.document import Block, Paragraph, Strong
from paribus.engine.report.figures import Palette, scores_figure
from paribus.engine.report.leaderboard import TestScores
from paribus.engine.report.phrases import MISSING, amount, at, figure, in_flops, interval, joined_up
from paribus.engine.report.replicates import Pooled, Results, grouped
from paribus.engine.report.standings import AVERAGE

BASELINE = "Trivial baseline"

_MOST_COLUMNS = 16
_MOST_TASKS = 4  # that get sentences and columns of differences of their own


def dev_section(results: Results, colours: Palette) -> Iterator[Block]:
    if not results.titles:
        return
    study, tables = results.study, results.tables()
    by_metric = grouped(study.tasks, lambda task: METRIC_NAMES[task.metric])
    metrics = [f"{name} for {', '.join(task.title for task in tasks)}" for name, tasks in by_metric.items()]
    metrics += ["accuracy for minimal pairs"] * bool(study.pairs)
    yield Paragraph("Dev scores", "heading")
    yield Paragraph(
        f"Scores are times 100: {'; '.join(metrics)}. {_average_note(results)} The trivial baseline gives the best "
        "constant answer, or guesses. FLOPs are those of pre-training. Dev scores do not compare with test scores."
    )
    seeds = "pre-training seeds, each with its mean over fine-tuning" if study.design.seeds else "fine-tuning"
    caption = f"Mean and sample deviation over the {seeds} seeds of the setting with the best mean"
    if study.design.sizes:  # the curves are its figure
        yield _dev_table(results, results.rows, f"Table 1. {caption}.")
    for number, (condition, rows) in enumerate(() if study.design.sizes else tables.items(), 1):
        yield _dev_table(results, rows, f"Table {number}. {caption}{at(condition)}.")
        if any(each.scores for each in rows):
            panels = {title: [each.scores.get(key) for each in rows] for key, title in results.titles.items()}
            words = (
                f"Figure {number}. The means of Table {number}. Bars are one deviation; each panel has its own scale."
            )
            yield scores_figure(f"scores-{number}", words, [each.row.system for each in rows], panels, colours)


def dev_summary(results: Results) -> Iterator[str]:
    """For the terminal."""
    for condition, rows in ({"": results.rows} if results.study.design.sizes else results.tables()).items():
        yield f"\nDev means over seeds{one_line(at(condition))}\n{_dev_table(results, rows)}"
    yield f"\n{one_line(_average_note(results))}"


def _average_note(results: Results) -> str:
    if results.is_glue:
        return "The average is over GLUE's eight tasks, with MNLI matched."
    names = ", ".join(task.title for task in results.study.tasks if task.name in results.averaged)
    return f"The average is not GLUE's, which has eight tasks: it is over {names}." * (AVERAGE in results.titles)


def _dev_table(results: Results, rows: Sequence[Pooled], caption: str = "") -> Table:
    tables = results.tables()

    def cell(own: Pooled, key: str) -> str:
        if (score := own.scores.get(key)) is None:
            return "no score" if any(key in each.grids for each in own.replicates.values()) else MISSING
        text = figure(score.mean) + ("" if score.deviation is None else f" ± {score.deviation:.1f}")
        rivals = [each for each in tables[own.row.condition] if key in each.scores and not each.row.has_reference]
        means = [each.scores[key].mean for each in rivals]
        return Strong(text) if own in rivals and score.mean == max(means) > min(means) else text

    def cells(own: Pooled) -> list[str]:
        return [*(cell(own, key) for key in results.titles), amount(own.extent.parameters), in_flops(own.extent.flops)]

    trivial = baselines(results)
    table = by_system(rows, [*results.titles.values(), "Parameters", "FLOPs"], cells, caption)
    table.rows.insert(0, [BASELINE, *(figure(trivial.get(key)) for key in results.titles), MISSING, MISSING])
    return table


def baselines(results: Results) -> dict[str, float]:
    """Of the tasks that some system has finished."""
    grids = {task: grid for outcome in results.outcomes for task, grid in outcome.grids.items()}
    scores = {task: constant_score(grid.tasks()[task]) for task, grid in grids.items()}
    if (mean := average(scores, results.averaged)) is not None:
        scores[AVERAGE] = mean
    return scores | {pairs.name: 50.0 for pairs in results.study.pairs}


def headline_keys(results: Results) -> list[str]:
    """The average first."""
    tasks = [task.name for task in results.study.tasks]
    keys = [AVERAGE, *tasks * (len(tasks) <= _MOST_TASKS), *(pairs.name for pairs in results.study.pairs)]
    return [key for key in keys if key in results.titles]


def by_system(
    rows: Sequence[Pooled], header: Sequence[str], cells: Callable[[Pooled], list[str]], caption: str
) -> Table:
    """Rows of several tables stand under those tables' names."""
    table, groups = Table(["System", *header], caption=caption), grouped(rows, lambda each: each.row.condition)
    for condition, own in groups.items():
        table.rows += [[condition]] * (len(groups) > 1) + [[each.row.system, *cells(each)] for each in own]
    return table


def settings_section(results: Results) -> Iterator[Block]:
    if not (tasks := {task.name: task.title for task in results.study.tasks}):
        return
    titles = {key: title for key, title in results.titles.items() if key in (*tasks, AVERAGE)}

    def winner(own: Pooled, task: str) -> str:
        trials = [each.winners[task] for each in own.replicates.values() if task in each.winners]
        return "; ".join(dict.fromkeys(f"{trial.lr:g} / {trial.batch_size}" for trial in trials)) or MISSING

    def best(own: Pooled) -> list[str]:
        return [figure(own.scores[key].best if key in own.scores else None) for key in titles]

    yield Paragraph("Best settings and runs", "heading")
    caption = "The learning rate and batch size with the best mean. An ensemble takes those of its members."
    yield by_system(results.rows, [*tasks.values()], lambda own: [winner(own, task) for task in tasks], caption)
    caption = "The best run of each grid. It is selected on dev, so its score is optimistic."
    yield by_system(results.rows, [*titles.values()], best, f"{caption} An ensemble joins its members' best runs.")


def pairs_section(results: Results) -> Iterator[Block]:
    if results.study.pairs:
        yield Paragraph("Minimal pairs", "heading")
        yield Paragraph(
            "A pair is right if its good sentence scores higher, and a tie counts half. No model is fine-tuned for "
            "this. A system of several models takes the mean of their scores. pairs.csv has every paradigm."
        )
        yield from (_pairs_table(results, pairs) for pairs in results.study.pairs)


def _pairs_table(results: Results, pairs: MinimalPairs) -> Table:
    split = pairs.by_phenomenon if any(pairs.phenomena) else pairs.by_paradigm
    names = list(split([0] * len(pairs)))
    names *= 1 < len(names) <= _MOST_COLUMNS

    def cells(own: Pooled) -> list[str]:
        parts = [split(each.margins[pairs.name]) for each in own.replicates.values() if pairs.name in each.margins]
        means = (
            [own.scores[pairs.name].mean, *(statistics.mean(x[name] for x in parts) for name in names)] if parts else []
        )
        scorers = joined_up(scorer_of(each.objective) for each in own.system.snapshots)
        return [scorers, *(map(figure, means) if means else [MISSING] * (1 + len(names)))]

    table = by_system(results.rows, ["Scorer", "All", *(x.replace("_", " ") for x in names)], cells, f"{pairs.name}.")
    table.left = (0, 1)
    return table


def differences_section(results: Results, found: Sequence[Contrast]) -> Iterator[Block]:
    if not found:
        return
    titles, keys, rows, group = results.titles, headline_keys(results), [], ""
    has_others = len(keys) < len(titles)
    for (first, second), own in grouped(found, lambda each: (each.first.row, each.second.row)).items():
        is_within = first.condition == second.condition
        if group != (group := first.condition if is_within else "Between tables"):
            rows.append([group])
        names = (first.system, second.system) if is_within else (str(first), str(second))
        by_key = {each.key: each for each in own}
        others = "; ".join(f"{titles[x.key]} {_gap_cell(x)}" for x in own if x.key not in keys and x.holds)
        rows.append([*names, *(_gap_cell(by_key.get(key)) for key in keys), *[others or "none"] * has_others])
    if any(each.pretraining_seeds > 1 for each in found):
        seeds = ", and allows for the spread between pre-training seeds. It leaves out"
    else:
        seeds = ", and allows for the spread between fine-tuning seeds" * bool(results.study.tasks)
        seeds += ". It leaves out the luck of pre-training, and"
    yield Paragraph("Differences", "heading")
    yield Paragraph(
        f"Each 95% interval comes from {RESAMPLES:,} paired bootstrap resamples of the dev examples{seeds} the choice "
        "of settings on dev. A difference holds only if it passes Benjamini and Hochberg's correction for the number "
        "of comparisons. An interval may exclude 0 and not pass."
    )
    header = ["First", "Second", *(titles[key] for key in keys), *["Other differences that hold"] * has_others]
    caption = "The first system's mean less the second's, with its interval. Bold: the difference holds."
    yield Table(header, rows, caption, left=(0, 1, 2 + len(keys)))


def _gap_cell(contrast: Contrast | None) -> str:
    if contrast is None or contrast.corrected_p is None:
        return "constant answers" if contrast else MISSING
    text = f"{figure(contrast.gap.difference, '+')} ({interval(contrast.gap)})"
    return Strong(text) if contrast.holds else text


def test_section(results: Results, scores: TestScores) -> Iterator[Block]:
    if not scores:
        return
    header = ["System", *(GLUE[task].title for task in published.TASKS), "Average"]
    yield Paragraph("Test scores", "heading")
    yield Paragraph(
        "The leaderboard's scores for each system's best runs, beside the rows that Nityasya et al. (2023) published "
        f"for BERT-Base on 3.3 billion words. {published.DOUBT}"
    )
    for condition, outcomes in grouped(results.outcomes, lambda each: each.row.condition).items():
        steps = max((model.settings.train.steps for each in outcomes for model in each.system.models), default=0)
        steps = steps if steps in published.RERUNS else max(published.RERUNS)
        rows = [["This study"], *(_test_row(each.row.system, scores.get(str(each.row), {})) for each in outcomes)]
        groups = {f"The paper's reruns, at {steps:,} steps": published.RERUNS[steps]}
        groups |= {"The original publications": published.ORIGINAL} if steps == max(published.RERUNS) else {}
        for title, group in groups.items():
            rows += [[title], *([name, *map(figure, values)] for name, values in group.items())]
        yield Table(header, rows, f"GLUE test scores{at(condition)}.")


def _test_row(system: str, scores: dict[str, float]) -> list[str]:
    return [system, *(figure(scores.get(task)) for task in published.TASKS), figure(average(scores, EIGHT))]
