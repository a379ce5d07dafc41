"""A zip for GLUE's leaderboard from each system."""

import re
from collections.abc import Sequence

from paribus.data.io.files import json_digest
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.finetune.grid.submission import Refused, write_submission
from paribus.engine.report.replicates import Results
from paribus.engine.study.design import SystemDesign


def zip_names(rows: Sequence[SystemDesign]) -> list[str]:
    """Test scores are matched by these names, so they must not depend on the order of the rows."""
    stems = ["-".join(re.findall(r"\w+", str(row).lower())) for row in rows]
    return [
        f"{stem}.zip"
        if 0 < len(stem) <= 60 and stems.count(stem) == 1
        else f"{stem[:50]}_{json_digest(str(row))[:8]}.zip"
        for row, stem in zip(rows, stems, strict=True)
    ]


def write_submissions(results: Results) -> dict[str, str]:
    """Each system's file, or why it has none. Empty for a study without GLUE's eight tasks."""
    study, found = results.study, {}
    if not set(EIGHT) <= {task.name for task in study.tasks}:
        return {}
    for outcome, name in zip(results.outcomes, zip_names(study.design.rows), strict=True):
        if len(outcome.grids) < len(study.tasks):
            found[str(outcome.row)] = "None yet: the system is unfinished."
            continue
        try:
            write_submission(outcome.grids, study.folder.submissions / name)
            found[str(outcome.row)] = f"{study.folder.submissions.name}/{name}"
        except Refused as refusal:
            found[str(outcome.row)] = f"None: {'; '.join(fault.partition(':')[0] for fault in refusal.faults)}."
    return found
