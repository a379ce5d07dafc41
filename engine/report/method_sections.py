"""The report's sections on how the scores came about: compute, the audit and the submissions."""

from collections.abc import Iterator, Mapping

from paribus.engine.audit.verdicts import Audit
from paribus.engine.core.display import Table
from paribus.engine.report.cost import SystemCost
from paribus.engine.report.document import Block, Paragraph, Strong
from paribus.engine.report.phrases import MISSING, in_flops
from paribus.engine.report.replicates import grouped


def compute_section(costs: Mapping[str, SystemCost]) -> Iterator[Block]:
    header = ["System", "Models", "Pre-training tokens", "Pre-training", "Rate trials", "Fine-tuning", "All FLOPs"]
    caption = (
        "Real tokens, and the FLOPs of training's GEMMs, forward and backward. Fine-tuning counts the whole "
        "grid. A system pays in full for each model in it, so an ensemble costs as much as all its members. "
        "Pre-training includes any run that a model started from, where that was recorded. That of a "
        "reference is not known, and not counted."
    )
    table = Table(header, caption=caption)
    for system, cost in costs.items():
        flops = cost.pretraining_flops, cost.tuning_flops, cost.finetuning_flops, cost.flops
        table.add_row(system, str(cost.models), f"{cost.pretraining_tokens:,}", *map(in_flops, flops))
    yield Paragraph("Compute", "heading")
    yield table


def audit_section(audits: Mapping[str, Audit], names: Mapping[str, str]) -> Iterator[Block]:
    """`names` are the user's, for the labels of models."""
    yield Paragraph("Audit", "heading")
    if not audits:
        yield Paragraph("Fewer than two models have finished, so there is nothing to compare.")
    for stage, audit in audits.items():
        yield Paragraph(f"{stage}: {audit.conclusion}", "warning" if audit.confounds else "plain")
        if found := audit.differences:
            verdicts = [Strong(each.judgement) if each.verdict == "confound" else each.judgement for each in found]
            values = zip(*([value or MISSING for value in each.values] for each in found), strict=True)
            known = names if stage == "Pre-training" else {}
            rows = [[known.get(run, run), *own] for run, own in zip(audit.runs, values, strict=True)]
            header, caption = ["", *(_bare(each.factor) for each in found)], f"{stage}: the factors that differ."
            yield Table(header, [["Verdict", *verdicts], *rows], caption, left=range(len(header)))
        equal = "; ".join(f"{_bare(name)} {value}" for name, value in audit.equal.items())
        yield Paragraph(f"Equal in {stage.lower()}: {equal}.", "small")


def submissions_section(submissions: Mapping[str, str]) -> Iterator[Block]:
    if submissions:
        yield Paragraph("Submissions", "heading")
        rows = [["; ".join(systems), file] for file, systems in grouped(submissions, submissions.__getitem__).items()]
        yield Table(["System", "File"], rows, "The zips for GLUE's leaderboard.", left=range(2))


def _bare(factor: str) -> str:
    return factor.removeprefix("pretrain.").removeprefix("finetune.")
