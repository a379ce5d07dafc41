"""`findings.json`: a report's conclusions, for scripts."""

import json
from collections.abc import Sequence

from paribus.engine.report.cautions import Caution
from paribus.engine.report.comparisons import Contrast
from paribus.engine.report.replicates import Results


def differences_of(results: Results, found: Sequence[Contrast]) -> list[dict[str, object]]:
    return [
        {
            "first": each.first.row.system,
            "second": each.second.row.system,
            "first_table": each.first.row.condition,
            "second_table": each.second.row.condition,
            "task": results.key_in_files(each.key),
            **vars(each.gap),
            "corrected_p": each.corrected_p,
            "holds": each.holds,
            "pretraining_seeds": each.pretraining_seeds,
        }
        for each in found
        if each.corrected_p is not None
    ]


def findings_json(
    results: Results, summary: Sequence[str], warnings: Sequence[Caution], found: Sequence[Contrast]
) -> str:
    content = {"format": "paribus-findings", "version": 1, "summary": summary}
    lists = {"warnings": [each._asdict() for each in warnings], "differences": differences_of(results, found)}
    return json.dumps(content | lists, indent=2, ensure_ascii=False) + "\n"
