"""Assemble the report, and write it in every format. It holds no date, path or timing, so it repeats exactly."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from paribus.data.io.files import atomic_write
from paribus.engine.core.display import one_line
from paribus.engine.laws.points_file import POINTS
from paribus.engine.report import method_sections, score_sections, sheets
from paribus.engine.report.abstract import abstract
from paribus.engine.report.cautions import cautions
from paribus.engine.report.comparisons import contrasts
from paribus.engine.report.corpus_notes import data_overview
from paribus.engine.report.curves import curves_section
from paribus.engine.report.document import Block, Figure, Paragraph
from paribus.engine.report.fairness import audits
from paribus.engine.report.figures import palette
from paribus.engine.report.findings import findings_json
from paribus.engine.report.html import to_html
from paribus.engine.report.latex import to_latex
from paribus.engine.report.leaderboard import TestScores, read_leaderboard
from paribus.engine.report.loss_sections import last_losses, losses_of, pretraining_section
from paribus.engine.report.markdown import to_markdown
from paribus.engine.report.replicates import Results
from paribus.engine.report.system_zips import write_submissions
from paribus.engine.study.design import Design
from paribus.engine.study.planning import Study

PAGE = "report.html"


def reporter(design: Design, leaderboard: Path | None = None) -> Callable[[Study], str]:
    """Reads the test scores now, so that a fault in their file is found before any long work."""
    return partial(write_report, test_scores=read_leaderboard(leaderboard, design.rows) if leaderboard else {})


def write_report(study: Study, test_scores: TestScores) -> str:
    """Also makes the ensembles and the zips. Returns a summary for the terminal."""
    with study.folder.lock("report"):
        results, losses, colours, file = Results(study), losses_of(study), palette(study.design), study.design.file
        costs = {str(system.row): results.ledger.cost_of(system) for system in study.systems}
        audited, found = audits(results), contrasts(results.rows)
        summary, warnings = abstract(results, found, audited), cautions(results, audited)
        notes = [*filter(None, [file.note]), *(each.message for each in warnings)]
        blocks: list[Block] = [
            Paragraph(file.title, "title"),
            *map(Paragraph, summary),
            *(Paragraph(note, "warning") for note in notes),
            *score_sections.dev_section(results, colours),
            *curves_section(results, colours),
            *score_sections.differences_section(results, found),
            *score_sections.pairs_section(results),
            *score_sections.settings_section(results),
            *score_sections.test_section(results, test_scores),
            *pretraining_section(results, losses, colours),
            *data_overview(study),
            *method_sections.compute_section(costs),
            *method_sections.audit_section(audited, {study.label(model): study.name(model) for model in study.models}),
            *method_sections.submissions_section(write_submissions(results)),
        ]
        tables = {
            "results.csv": sheets.results_sheet(results),
            "scores.csv": sheets.scores_sheet(results, test_scores),
            "differences.csv": sheets.differences_sheet(results),
            "comparisons.csv": sheets.comparisons_sheet(results, found),
            "pairs.csv": sheets.pairs_sheet(results),
            POINTS: sheets.points_sheet(results),
            "compute.csv": sheets.compute_sheet(results, costs),
            "losses.csv": sheets.losses_sheet(study, losses),
            "audit.csv": sheets.audit_sheet(audited),
        }
        texts = {
            PAGE: to_html(blocks),
            "report.md": to_markdown(blocks),
            "report.tex": to_latex(blocks),
            "findings.json": findings_json(results, summary, warnings, found),
            **{name: sheets.to_csv(sheet) for name, sheet in tables.items()},
        }
        files = {name: text.encode() for name, text in texts.items()}
        for figure in (block for block in blocks if isinstance(block, Figure)):
            files |= {f"{figure.name}.svg": figure.svg, f"{figure.name}.pdf": figure.pdf}
        _write(study.folder.report, files)
        lines = [*score_sections.dev_summary(results)] if results.titles else [f"\n{last_losses(results, losses)}"]
    lines += map(one_line, [*summary, *notes])
    lines += [f"{stage}: {audit.conclusion}" for stage, audit in audited.items() if not audit.confounds]
    return "\n".join([*lines, f"The report is {study.folder.report / PAGE}"])


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    for path in folder.iterdir():
        if path.name not in files and re.fullmatch(
            r"(scores|losses)(-\d+|-tokens|-flops|-parameters)?\.(svg|pdf)", path.name
        ):
            path.unlink()
