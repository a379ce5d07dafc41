"""`paribus doctor`."""

import json
from dataclasses import asdict

import typer

from paribus.engine.cli.exits import FAILED
from paribus.engine.cli.options import JsonOption


def doctor(as_json: JsonOption = False) -> None:
    """Check this machine's GPU, libraries, kernels, collectives and bandwidth. Exits with 1 if it finds a problem."""
    from paribus.engine.doctor.checks import diagnose

    findings = []
    for finding in diagnose():
        findings.append(finding)
        if not as_json:
            mark = "PROBLEM" if not finding.ok else "note" if finding.fix else "ok"
            typer.echo(
                f"{mark:<8}{finding.topic:<13}{finding.found}" + (f"\n{'':<21}{finding.fix}" if finding.fix else "")
            )
    ok = all(finding.ok for finding in findings)
    if as_json:
        typer.echo(json.dumps({"ok": ok, "findings": [asdict(finding) for finding in findings]}))
    if not ok:
        raise typer.Exit(FAILED)
