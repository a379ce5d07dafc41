"""What a study found, in a few plain sentences."""

from collections.abc import Iterator, Mapping, Sequence

from paribus.data.io.plurals import counted
from paribus.engine.audit.verdicts import Audit
from paribus.engine.report.comparisons import Contrast
from paribus.engine.report.phrases import at, figure, joined_up
from paribus.engine.report.replicates import Pooled, Results
from paribus.engine.report.standings import AVERAGE

_MOST_TABLES, _MOST_TASKS = 2, 4  # that get sentences of their own


def abstract(results: Results, found: Sequence[Contrast], audited: Mapping[str, Audit]) -> list[str]:
    """A text for each paragraph."""
    tables = {name: rows for name, rows in results.tables().items() if any(each.scores for each in rows)}
    if len(tables) > _MOST_TABLES:
        tables = dict([max(tables.items(), key=lambda table: sum(each.extent.flops or 0 for each in table[1]))])
    tasks = [task.name for task in results.study.tasks]
    keys = [*[AVERAGE] * (len(tasks) > 1), *tasks * (len(tasks) <= _MOST_TASKS), *(p.name for p in results.study.pairs)]
    texts = [text for rows in tables.values() for key in keys for text in _verdict(results, rows, key, found)]
    if not results.titles:
        texts = list(_losses(results))
    closing = [*_basis(found), *_fairness(audited)]
    return [*texts, *[" ".join(closing)] * bool(closing)]


def _verdict(results: Results, rows: Sequence[Pooled], key: str, found: Sequence[Contrast]) -> Iterator[str]:
    ranked = [each for each in rows if key in each.scores and not each.row.has_reference]
    if not ranked:
        return
    leader = max(ranked, key=lambda each: each.scores[key].mean)
    name, mean = leader.row.system, figure(leader.scores[key].mean)
    where = f"On {'average' if key == AVERAGE else results.titles[key]}{at(leader.row.condition)},"
    if all(all(each.scores[key].constant) for each in ranked):
        yield f"{where} no system did more than give one answer to every example."
        return
    own = {each.first if each.second is leader else each.second: each for each in found if _has(each, leader, key)}
    rivals = [(each.row.system, own[each]) for each in ranked if each in own]
    beaten = [f"{rival} (by {figure(abs(each.gap.difference))})" for rival, each in rivals if each.holds]
    level = [rival for rival, each in rivals if not each.holds]
    text = f"{where} {name} has the highest score, {mean}." if rivals else f"{where} {name} scores {mean}."
    text += f" It is ahead of {joined_up(beaten)}." if beaten else ""
    yield text + (f" The study cannot tell it from {joined_up(level)}." if level else "")


def _has(contrast: Contrast, row: Pooled, key: str) -> bool:
    return contrast.key == key and row in (contrast.first, contrast.second)


def _losses(results: Results) -> Iterator[str]:
    finished = sum(model.is_done() for model in results.study.models)
    yield (
        f"This study pre-trained {counted(finished, 'model')} and evaluated none on a task. "
        "Its losses rank only models with the same objective, corpus and tokenizer."
    )


def _basis(found: Sequence[Contrast]) -> Iterator[str]:
    if not (tested := [each for each in found if each.corrected_p is not None]):
        return
    holding, seeds = sum(each.holds for each in tested), max(each.pretraining_seeds for each in tested)
    shown = f"{holding:,}" if holding else "none"
    yield f"Of {counted(len(tested), 'comparison')}, {shown} found a difference after correction for their number."
    if seeds > 1:
        yield f"They allow for the luck of dev examples, of fine-tuning, and of {seeds} pre-training seeds."
    else:
        yield "They rest on one pre-training seed, so another seed may reverse them. Vary the seed to find out."


def _fairness(audited: Mapping[str, Audit]) -> Iterator[str]:
    if audited and not any(audit.confounds for audit in audited.values()):
        yield "The audit found no confound."
