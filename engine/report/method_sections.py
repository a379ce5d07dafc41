"""The report's sections on how the scores came about: pre-training, compute and the audit."""

from collections.abc import Iterator, Mapping

from paribus.engine.audit.verdicts import Audit, Difference
from paribus.engine.report.cost import SystemCost
from paribus.engine.report.document import Block, Heading, Paragraph, Strong, Table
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
            curves.setdefault(model.settings.objective, {})[study.label(model)] = training, validation
    return curves


def pretraining_section(study: Study, curves: Curves, histories: Mapping[Pretraining, History]) -> Iterator[Block]:
    if not curves:
        return
    yield Heading("Pre-training")
    caption = (
        "Training loss as lines, and validation loss as dots. The objectives are different tasks, and r2l can tell how "
        "many tokens remain, so losses do not rank them."
    )
    yield losses_figure("losses", caption, curves)
    rows = []
    for model in study.models:
        if model in histories and (search := histories[model].run.rate_search):
            losses = ["diverged" if loss is None else f"{loss:.4f}" for loss in search.losses]
            chosen = search.rates.index(histories[model].run.settings.optim.lr)
            rows.append([study.label(model), *losses[:chosen], Strong(losses[chosen]), *losses[chosen + 1 :]])
    if rows and (tune := study.design.file.tune):
        header = ["Model", *(f"{rate:g}" for rate in sorted(set(tune.rates)))]
        caption = f"Validation loss after {tune.steps:,} trial steps at each rate. Bold: the rate that the model took."
        yield Table(caption, header, rows, range(1, len(header)))


def compute_section(costs: Mapping[str, SystemCost]) -> Iterator[Block]:
    header = ["System", "Models", "Pre-training tokens", "Pre-training", "Rate trials", "Fine-tuning", "All FLOPs"]
    rows = []
    for system, cost in costs.items():
        flops = cost.pretraining_flops, cost.tuning_flops, cost.finetuning_flops, cost.flops
        rows.append(
            [system, str(cost.models), f"{cost.pretraining_tokens:,}", *(f"{n:.2e}" if n else "0" for n in flops)]
        )
    caption = (
        "Real tokens, and the FLOPs of training's GEMMs, forward and backward. Fine-tuning counts the whole "
        "grid. A system pays in full for each model in it, so an ensemble costs two."
    )
    yield Heading("Compute")
    yield Table(caption, header, rows, range(1, len(header)))


def audit_section(audits: Mapping[str, Audit]) -> Iterator[Block]:
    yield Heading("Audit")
    if not audits:
        yield Paragraph("Fewer than two models have finished, so there is nothing to compare.")
    for stage, audit in audits.items():
        yield Paragraph(f"{stage}: {audit.conclusion}", "warning" if audit.confounds else "plain")
        if rows := [[_bare(each.factor), _judgement(each), _values(each, audit)] for each in audit.differences]:
            yield Table(f"{stage}: what differs.", ["Factor", "Verdict", "Values"], rows)
        equal = "; ".join(f"{_bare(name)} {value}" for name, value in audit.equal.items())
        yield Paragraph(f"Equal in {stage.lower()}: {equal}.", "small")


def submissions_section(submissions: Mapping[str, str]) -> Iterator[Block]:
    if submissions:
        yield Heading("Submissions")
        rows = [
            ["; ".join(system for system, own in submissions.items() if own == file), file]
            for file in dict.fromkeys(submissions.values())
        ]
        yield Table("The zips for GLUE's leaderboard.", ["System", "File"], rows)


def _bare(factor: str) -> str:
    return factor.partition(".")[2]


def _judgement(difference: Difference) -> str:
    return Strong(difference.judgement) if difference.verdict == "confound" else difference.judgement


def _values(difference: Difference, audit: Audit) -> str:
    """Each value with the runs that have it. The commonest stands for the rest."""
    groups: dict[str, list[str]] = {}
    for run, value in zip(audit.runs, difference.values, strict=True):
        groups.setdefault(value or "does not apply", []).append(run)
    sizes = sorted(map(len, groups.values()))
    rest = sizes[-1] if sizes[-1] > max(2, sizes[-2]) else None
    ordered = sorted(groups.items(), key=lambda group: len(group[1]) == rest)
    return "; ".join(f"{value} ({'the rest' if len(runs) == rest else ' | '.join(runs)})" for value, runs in ordered)
