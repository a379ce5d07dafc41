"""The report's sections on how the scores came about: pre-training, compute and the audit."""

from collections.abc import Iterable, Iterator, Mapping

from paribus.data.io.plurals import counted
from paribus.data.loader.objectives.notation import plain
from paribus.engine.audit.verdicts import Audit, Difference
from paribus.engine.core.display import Table
from paribus.engine.report.cost import SystemCost
from paribus.engine.report.document import Block, Paragraph, Strong
from paribus.engine.report.figures import Curve, losses_figure
from paribus.engine.runs.metrics import read_column
from paribus.engine.runs.record import History
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining

Curves = dict[str, dict[str, tuple[Curve, Curve]]]  # training and validation, by objective and model


def loss_curves(study: Study) -> Curves:
    curves: Curves = {}
    for model in study.models:
        if training := read_column(model.path, "loss"):
            validation = read_column(model.path, "validation_loss")
            curves.setdefault(plain(", then ".join(model.settings.objectives)), {})[study.label(model)] = (
                training,
                validation,
            )
    return curves


def pretraining_section(study: Study, curves: Curves, histories: Mapping[Pretraining, History]) -> Iterator[Block]:
    if not curves:
        return
    yield Paragraph("Pre-training", "heading")
    caption = (
        "Training loss as lines, and validation loss as dots. The objectives are different tasks, and r2l can tell how "
        "many tokens remain, so losses do not rank them."
    )
    yield losses_figure("losses", caption, curves)
    yield last_losses(curves)
    rows = []
    for model in study.models:
        if model in histories and (search := histories[model].run.rate_search):
            losses = ["diverged" if loss is None else f"{loss:.4f}" for loss in search.losses]
            chosen = search.rates.index(histories[model].run.settings.optim.lr)
            rows.append([study.label(model), *losses[:chosen], Strong(losses[chosen]), *losses[chosen + 1 :]])
    if rows and (tune := study.design.file.tune):
        header = ["Model", *(f"{rate:g}" for rate in sorted(set(tune.rates)))]
        steps = counted(tune.steps, "trial step")
        yield Table(header, rows, f"Validation loss after {steps} at each rate. Bold: the rate that the model took.")


def last_losses(curves: Curves) -> Table:
    table = Table(["Model", "Step", "Training loss", "Validation loss"], caption="The last losses of each model.")
    for models in curves.values():
        for model, both in models.items():
            table.add_row(model, f"{both[0][-1][0]:,}", *(f"{curve[-1][1]:.4f}" if curve else "–" for curve in both))
    return table


def compute_section(costs: Mapping[str, SystemCost]) -> Iterator[Block]:
    header = ["System", "Models", "Pre-training tokens", "Pre-training", "Rate trials", "Fine-tuning", "All FLOPs"]
    caption = (
        "Real tokens, and the FLOPs of training's GEMMs, forward and backward. Fine-tuning counts the whole "
        "grid. A system pays in full for each model in it, so an ensemble costs as much as all its members. "
        "Pre-training includes any run that a model started from, where that was recorded."
    )
    table = Table(header, caption=caption)
    for system, cost in costs.items():
        flops = cost.pretraining_flops, cost.tuning_flops, cost.finetuning_flops, cost.flops
        figures = [f"{count:.2e}" if count else "0" for count in flops]
        table.add_row(system, str(cost.models), f"{cost.pretraining_tokens:,}", *figures)
    yield Paragraph("Compute", "heading")
    yield table


def audit_section(audits: Mapping[str, Audit]) -> Iterator[Block]:
    yield Paragraph("Audit", "heading")
    if not audits:
        yield Paragraph("Fewer than two models have finished, so there is nothing to compare.")
    for stage, audit in audits.items():
        yield Paragraph(f"{stage}: {audit.conclusion}", "warning" if audit.confounds else "plain")
        if rows := [[_bare(each.factor), _judgement(each), _values(each, audit)] for each in audit.differences]:
            yield Table(["Factor", "Verdict", "Values"], rows, f"{stage}: what differs.", left=range(3))
        equal = "; ".join(f"{_bare(name)} {value}" for name, value in audit.equal.items())
        yield Paragraph(f"Equal in {stage.lower()}: {equal}.", "small")


def submissions_section(submissions: Mapping[str, str]) -> Iterator[Block]:
    if submissions:
        yield Paragraph("Submissions", "heading")
        rows = [["; ".join(systems), file] for file, systems in _by_value(submissions.items()).items()]
        yield Table(["System", "File"], rows, "The zips for GLUE's leaderboard.", left=range(2))


def _by_value(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(value, []).append(name)
    return groups


def _bare(factor: str) -> str:
    return factor.partition(".")[2]


def _judgement(difference: Difference) -> str:
    return Strong(difference.judgement) if difference.verdict == "confound" else difference.judgement


def _values(difference: Difference, audit: Audit) -> str:
    """Each value with the runs that have it. The commonest stands for the rest."""
    groups = _by_value(zip(audit.runs, (value or "does not apply" for value in difference.values), strict=True))
    sizes = sorted(map(len, groups.values()))
    rest = sizes[-1] if sizes[-1] > max(2, sizes[-2]) else None
    ordered = sorted(groups.items(), key=lambda group: len(group[1]) == rest)
    return "; ".join(f"{value} ({'the rest' if len(runs) == rest else ' | '.join(runs)})" for value, runs in ordered)
