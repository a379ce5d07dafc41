"""Assemble the report, and write it in every format. It holds no date, path or timing, so it repeats exactly."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from pathlib import Path

from paribus.data.io.files import atomic_write
from paribus.data.io.plurals import counted
from paribus.engine.audit.verdicts import Audit
from paribus.engine.core.display import one_line
from paribus.engine.report import method_sections, score_sections, sheets
from paribus.engine.report.corpus_notes import corpus_notes, data_overview
from paribus.engine.report.cost import compute_of, histories
from paribus.engine.report.document import Block, Figure, Paragraph
from paribus.engine.report.fairness import audits, entangled, idle_factors
from paribus.engine.report.html import to_html
from paribus.engine.report.latex import to_latex
from paribus.engine.report.leaderboard import TestScores, read_leaderboard
from paribus.engine.report.markdown import to_markdown
from paribus.engine.report.standings import Results, collect
from paribus.engine.report.system_zips import write_submissions
from paribus.engine.runs.final_loss import blow_up
from paribus.engine.study.design import Design
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining

PAGE = "report.html"


def reporter(design: Design, leaderboard: Path | None = None) -> Callable[[Study], str]:
    """Reads the test scores now, so that a fault in their file is found before any long work."""
    return partial(write_report, test_scores=read_leaderboard(leaderboard, design.rows) if leaderboard else {})


def write_report(study: Study, test_scores: TestScores) -> str:
    """Also makes the ensembles and the zips. Returns a summary for the terminal."""
    with study.folder.lock("report"):
        results, known, curves = collect(study), histories(study), method_sections.loss_curves(study)
        costs = {str(system.row): compute_of(system, known) for system in study.systems}
        audited = audits(results, known)
        notes = list(_notes(results, known, audited))
        blocks: list[Block] = [
            Paragraph(study.design.file.title, "title"),
            *notes,
            *data_overview(study),
            *score_sections.dev_section(results),
            *score_sections.differences_section(results),
            *score_sections.test_section(results, test_scores),
            *method_sections.pretraining_section(study, curves, known),
            *method_sections.compute_section(costs),
            *method_sections.audit_section(audited),
            *method_sections.submissions_section(write_submissions(results)),
        ]
        texts = {
            PAGE: to_html(blocks),
            "report.md": to_markdown(blocks),
            "report.tex": to_latex(blocks),
            "scores.csv": sheets.to_csv(sheets.scores_sheet(results, test_scores)),
            "differences.csv": sheets.to_csv(sheets.differences_sheet(results)),
            "compute.csv": sheets.to_csv(sheets.compute_sheet(results, costs)),
            "losses.csv": sheets.to_csv(sheets.losses_sheet(curves)),
            "audit.csv": sheets.to_csv(sheets.audit_sheet(audited)),
        }
        files = {name: text.encode() for name, text in texts.items()}
        for figure in (block for block in blocks if isinstance(block, Figure)):
            files |= {f"{figure.name}.svg": figure.svg, f"{figure.name}.pdf": figure.pdf}
        _write(study.folder.report, files)
    lines = [*score_sections.dev_summary(results)] if study.tasks else [f"\n{method_sections.last_losses(curves)}"]
    lines += [one_line(note.text) for note in notes]
    lines += [f"{stage}: {audit.conclusion}" for stage, audit in audited.items() if not audit.confounds]
    return "\n".join([*lines, f"The report is {study.folder.report / PAGE}"])


def _notes(results: Results, known: Container[Pretraining], audited: Mapping[str, Audit]) -> Iterator[Paragraph]:
    """What a reader must know before the first table."""
    study = results.study
    if note := study.design.file.note:
        yield Paragraph(note, "warning")
    done, cells = sum(len(outcome.grids) for outcome in results.outcomes), len(study.systems) * len(study.tasks)
    if done < cells:
        yield Paragraph(f"Partial results: {done} of the tables' {counted(cells, 'cell')} done.", "warning")
    finished = [model for model in study.models if model.is_done()]
    if not study.tasks and len(finished) < len(study.models):
        yield Paragraph(f"Partial results: {len(finished)} of {counted(len(study.models), 'model')} done.", "warning")
    if lost := "; ".join(study.label(model) for model in finished if model not in known):
        yield Paragraph(
            f"Compute and Audit leave out these models, since their checkpoints are gone: {lost}.", "warning"
        )
    if failed := [study.label(model) for model in study.models if model.has_failed()]:
        yield Paragraph(f"Pre-training diverged or failed for: {'; '.join(failed)}.", "warning")
    for model in finished:
        if warning := blow_up(model.path, model.settings.objective, model.shape.vocabulary):
            yield Paragraph(f"{study.label(model)}: {warning}", "warning")
    yield from (Paragraph(text, "warning") for text in corpus_notes(study.corpus))
    for key, cause in idle_factors(study.design).items():
        yield Paragraph(f"{key} has no effect with {cause}, so its values all give the same model.", "warning")
    if pairs := list(entangled(study.design)):
        first, second, things = max(pairs, key=lambda pair: len(pair[2]))
        text = f"Some systems differ in more than one thing: {first} and {second} in {', '.join(things)}."
        yield Paragraph(f"{text} A gap between such systems has no single cause.", "warning")
    for stage, audit in audited.items():
        if audit.confounds:
            yield Paragraph(f"{stage}: {audit.conclusion}", "warning")


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    for path in folder.iterdir():
        if path.name not in files and re.fullmatch(r"(scores-\d+|losses)\.(svg|pdf)", path.name):
            path.unlink()
