"""What a study found, in a few plain sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from paribus.data.io.plurals import counted
from paribus.engine.audit.verdicts import Audit
from paribus.engine.report.comparisons import Contrast
from paribus.engine.report.loss_sections import kinds_of_loss
from paribus.engine.report.phrases import at, figure, joined_up
from paribus.engine.report.replicates import Pooled, Results, grouped
from paribus.engine.report.score_sections import baselines, headline_keys
from paribus.engine.report.standings import AVERAGE

_MOST_TABLES = 2  # that get sentences of their own


def abstract(results: Results, found: Sequence[Contrast], audited: Mapping[str, Audit]) -> list[str]:
    """A text for each paragraph."""
    keys, texts, trivial = headline_keys(results), [], baselines(results)
    tables = [rows for rows in results.tables().values() if any(each.scores for each in rows)]
    if len(tables) > _MOST_TABLES:
        text, rows = _one_of(results, tables, keys)
        texts, tables = [text], [rows]
    texts += [text for rows in tables for key in keys for text in _verdict(results, rows, key, found, trivial)]
    closing = [*_basis(results, found), *_fairness(audited)]
    return [*(texts if keys else _losses(results)), *[" ".join(closing)] * bool(closing)]


def _ranked(rows: Sequence[Pooled], key: str) -> list[Pooled]:
    """The best first."""
    own = (each for each in rows if key in each.scores and not each.row.has_reference)
    return sorted(own, key=lambda each: -each.scores[key].mean)


def _one_of(results: Results, tables: Sequence[list[Pooled]], keys: Sequence[str]) -> tuple[str, list[Pooled]]:
    """The table that stands for many, after what it leaves out."""
    key = next((key for key in keys if any(_ranked(rows, key) for rows in tables)), keys[0])
    leaders = [(ranked[0], rows) for rows in tables if (ranked := _ranked(rows, key))]
    text, design = f"The study has {len(tables)} conditions.", results.study.design
    if leaders:
        means, wins = [each.scores[key].mean for each, _ in leaders], Counter(each.row.system for each, _ in leaders)
        text += f" {_on(results, key)}, their best scores go from {figure(min(means))} to {figure(max(means))}."
        if any(len(rows) > 1 for rows in tables):
            text += f" The highest is that of {joined_up(f'{name} in {count}' for name, count in wins.most_common())}."
    if design.sizes or design.lengths or not leaders:
        costliest = max(tables, key=lambda rows: sum(each.extent.flops or 0 for each in rows))
        return f"{text} What follows is the one with the most FLOPs.", costliest
    return f"{text} What follows is the best.", max(leaders, key=lambda pair: pair[0].scores[key].mean)[1]


def _on(results: Results, key: str) -> str:
    return f"On {'average' if key == AVERAGE else results.titles[key]}"


def _verdict(
    results: Results, rows: Sequence[Pooled], key: str, found: Sequence[Contrast], trivial: Mapping[str, float]
) -> Iterator[str]:
    if not (ranked := _ranked(rows, key)):
        return
    leader = ranked[0]
    name, mean = leader.row.system, figure(leader.scores[key].mean)
    where = f"{_on(results, key)}{at(leader.row.condition)},"
    if all(all(each.scores[key].constant) for each in ranked):
        yield f"{where} no system did more than give one answer to every example."
        return
    if key in trivial and leader.scores[key].mean <= trivial[key] + 1e-9:
        yield f"{where} no system beat the trivial baseline of {figure(trivial[key])}."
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
    kinds, rows = kinds_of_loss(results.study), (each for each in results.rows if each.extent.loss)
    for kind, own in grouped(rows, lambda each: kinds[each.system.models[0]]).items():
        if len(own) > 1:
            best, second, *_ = sorted(own, key=lambda each: each.extent.loss or 0)
            yield (
                f"Under {kind}, {best.row} has the lowest validation loss, {best.extent.loss:.4f}. "
                f"Next is {second.row}, with {second.extent.loss:.4f}."
            )


def _basis(results: Results, found: Sequence[Contrast]) -> Iterator[str]:
    if not (tested := [each for each in found if each.corrected_p is not None]):
        return
    holding, seeds = sum(each.holds for each in tested), sorted({each.pretraining_seeds for each in tested})
    shown = f"{holding:,}" if holding else "none"
    yield f"Of {counted(len(tested), 'comparison')}, {shown} found a difference after correction for their number."
    if seeds[-1] > 1:
        tuning, count = ", of fine-tuning," * bool(results.study.tasks), f"{seeds[0]} to " * (len(seeds) > 1)
        yield f"They allow for the luck of dev examples{tuning} and of {count}{seeds[-1]} pre-training seeds."
    else:
        yield "They rest on one pre-training seed, so another seed may reverse them. Vary the seed to find out."


def _fairness(audited: Mapping[str, Audit]) -> Iterator[str]:
    if audited and not any(audit.confounds for audit in audited.values()):
        yield "The audit found no confound."
