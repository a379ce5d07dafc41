"""What a reader must know before trusting a study's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from paribus.data.io.plurals import counted
from paribus.engine.audit.verdicts import Audit
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.selection import finished_scores
from paribus.engine.inference.scoring import scorer_of
from paribus.engine.report.corpus_notes import corpus_notes
from paribus.engine.report.fairness import entangled, idle_factors
from paribus.engine.report.phrases import at, joined_up
from paribus.engine.report.replicates import Results, grouped
from paribus.engine.study.units import Pretraining

_EQUAL_FLOPS = 1.05  # the greatest ratio that counts as equal


class Caution(NamedTuple):
    kind: str
    message: str


def cautions(results: Results, audited: Mapping[str, Audit]) -> list[Caution]:
    """The gravest first."""
    by_kind = {
        "confound": (f"{stage}: {audit.conclusion}" for stage, audit in audited.items() if audit.confounds),
        "partial": _partial(results),
        "diverged": _diverged(results),
        "blown_up": _blown_up(results),
        "constant": _constant(results),
        "no_score": _without_score(results),
        "edge_of_grid": _at_an_edge(results),
        "unequal_flops": _unequal_flops(results),
        "several_causes": _several_causes(results),
        "idle_factor": (
            f"{key} has no effect with {cause}, so its values all give the same model."
            for key, cause in idle_factors(results.study.design).items()
        ),
        "one_seed": _one_seed(results),
        "shared_seeds": _shared_seeds(results),
        "scorers_differ": _scorers(results),
        "lost_checkpoints": _lost(results),
        "corpus": corpus_notes(results.study),
    }
    return [Caution(kind, message) for kind, messages in by_kind.items() for message in messages]


def _partial(results: Results) -> Iterator[str]:
    study = results.study
    done = sum(len(outcome.grids) + len(outcome.margins) for outcome in results.outcomes)
    cells, finished = len(study.systems) * (len(study.tasks) + len(study.pairs)), sum(m.is_done() for m in study.models)
    if done < cells:
        yield f"Partial results: {done} of the tables' {counted(cells, 'cell')} done."
    elif finished < len(study.models):
        yield f"Partial results: {finished} of {counted(len(study.models), 'model')} done."
    elif study.design.file.milestones and not all(unit.is_done() for unit in study.units):
        yield "Partial results: some milestones are not evaluated yet."


def _diverged(results: Results) -> Iterator[str]:
    def lost_its_trials(model: Pretraining) -> bool:
        return bool(model.needs) and all(trial.is_done() and trial.has_failed() for trial in model.needs)

    if failed := [
        results.study.name(each) for each in results.study.models if each.has_failed() or lost_its_trials(each)
    ]:
        yield f"Pre-training diverged or failed for {joined_up(failed)}."


def _blown_up(results: Results) -> Iterator[str]:
    for model in results.study.models:
        if warning := model.blow_up():
            yield f"{results.study.name(model)}: {warning}"


def _lost(results: Results) -> Iterator[str]:
    study, known = results.study, results.ledger.histories
    if lost := [study.name(model) for model in study.models if model.is_done() and model not in known]:
        yield f"Compute and Audit leave out these models, since their checkpoints are gone: {joined_up(lost)}."


def _constant(results: Results) -> Iterator[str]:
    for task in results.study.tasks:
        runs = {str(each.row): each.scores[task.name].constant for each in results.rows if task.name in each.scores}
        found = [
            name + ("" if all(own) else f" ({sum(own)} of {len(own)} runs)") for name, own in runs.items() if any(own)
        ]
        if found:
            yield (
                f"On {task.title}, {joined_up(found)} gave one answer to every example. "
                "Such a score says nothing of what a model has learnt."
            )


def _without_score(results: Results) -> Iterator[str]:
    for task in results.study.tasks:
        units = {unit: each.row for each in reversed(results.outcomes) for unit in each.system.grids[task.name]}
        scores = {unit: list(finished_scores(Grid(unit.path), task.name, unit.axes).values()) for unit in units}
        if lost := [str(units[unit]) for unit in reversed(units) if None in scores[unit]]:
            count = sum(own.count(None) for own in scores.values())
            yield (
                f"On {task.title}, {counted(count, 'run')} of {joined_up(lost)} ended with no score: a run "
                "diverged, or gave one value throughout. The setting of such a run is never chosen."
            )


def _at_an_edge(results: Results) -> Iterator[str]:
    study, tried = results.study, []
    for model in study.models:
        if (history := results.ledger.histories.get(model)) and (search := history.run.rate_search):
            tried.append((study.name(model), history.run.settings.optim.lr, search.rates))
    yield from _edges("pre-training", tried)
    yield from _edges(
        "fine-tuning",
        (
            (f"{each.row} on {results.titles[task]}", trial.lr, each.system.grids[task][0].axes.rates)
            for each in results.outcomes
            for task, trial in each.winners.items()
        ),
    )


def _edges(stage: str, choices: Iterable[tuple[str, float, Sequence[float]]]) -> Iterator[str]:
    searched = [choice for choice in choices if len(choice[2]) > 1]
    for end, word, beyond in [(min, "lowest", "lower"), (max, "highest", "higher")]:
        if names := [name for name, rate, rates in searched if rate == end(rates)]:
            yield f"The {word} {stage} rate that was tried won for {joined_up(names)}. A {beyond} one may do better."


def _unequal_flops(results: Results) -> Iterator[str]:
    """A control that was not pre-trained is meant to differ."""
    spreads = []
    for condition, rows in results.tables().items():
        if spent := sorted((flops, each.row.system) for each in rows if (flops := each.extent.flops)):
            spreads.append((spent[-1][0] / spent[0][0], spent[-1][1], spent[0][1], condition))
    if spreads and (widest := max(spreads))[0] > _EQUAL_FLOPS:
        ratio, most, least, condition = widest
        yield (
            f"Pre-training FLOPs are unequal: {most} took {ratio:.2f} times those of {least}{at(condition)}. "
            "A gap in their scores may be one of compute."
        )


def _several_causes(results: Results) -> Iterator[str]:
    if pairs := list(entangled(results.study.design)):
        first, second, things = max(pairs, key=lambda pair: len(pair[2]))
        text = f"Some systems differ in more than one thing: {first} and {second} in {', '.join(things)}."
        yield f"{text} A gap between such systems has no single cause."


def _one_seed(results: Results) -> Iterator[str]:
    """A study with one pre-training seed throughout says so in its abstract."""
    rows = [each for each in results.rows if len(results.rows) > 1]
    if names := [
        x.row.system for x in rows for key in x.system.grids if key in x.scores and x.scores[key].deviation is None
    ]:
        yield f"Scores of {joined_up(names)} rest on one fine-tuning seed, so their intervals are too narrow."
    scores = [(each.row, score) for each in rows if not each.row.has_reference for score in each.scores.values()]
    lone = [row.system for row, score in scores if not score.replicates]
    if 0 < len(lone) < len(scores):
        yield f"Scores of {joined_up(lone)} rest on one pre-training seed, which is taken to vary as others' do."


def _shared_seeds(results: Results) -> Iterator[str]:
    used = {str(each.row): [m for one in each.replicates.values() for m in one.system.models] for each in results.rows}
    if names := [name for name, models in used.items() if len(set(models)) < len(models)]:
        yield (
            f"The replicates of {joined_up(names)} share models, so their intervals are too narrow. "
            "With `seed: +1`, list seeds that are further apart, as in [0, 10, 20]."
        )


def _scorers(results: Results) -> Iterator[str]:
    stages = (each for last in results.rows for each in (last, *last.milestones.values()))
    used = {(each.row.system, scorer_of(one.objective)): None for each in stages for one in each.system.snapshots}
    if results.study.pairs and len(by_scorer := grouped(used, lambda pair: pair[1])) > 1:
        ways = "; ".join(f"{joined_up([name for name, _ in own])} by {scorer}" for scorer, own in by_scorer.items())
        yield f"On minimal pairs the scorer differs as well as the model: {ways}."
