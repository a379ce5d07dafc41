"""`python -m paribus.bench compile`: what the Triton kernels of a training step cost on a GPU, without the GPU."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from paribus.bench.compile.occupancy import MULTIPROCESSORS
from paribus.bench.compile.request import Request
from paribus.engine.cli.options import JsonOption
from paribus.engine.core.display import Table
from paribus.engine.core.exceptions import UserError

_VOLTA_TRITON = Path(sys.prefix) / "triton-3.1.0"  # where `make test` puts it
_COLUMNS = {
    "warps": "warps",
    "registers": "registers",
    "spills": "spills",
    "shared": "shared",
    "resident_warps": "resident warps",
    "loop_barriers": "loop barriers",
    "load_bits": "load bits",
    "tensor_core_instructions": "tensor-core",
}


def compile(
    arch: Annotated[
        int, typer.Option(metavar="N", help="The GPU: 70 (V100), 75 (T4), 80 (A100), 86, 89 or 90 (H100).")
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder for NAME.ptx and NAME.ttgir.")],
    precision: Annotated[str, typer.Option(metavar="NAME", help="auto, fp32, fp16 or bf16.")] = "auto",
    hidden: Annotated[int, typer.Option(metavar="N", min=1, help="The model's width.")] = Request.hidden,
    heads: Annotated[int, typer.Option(metavar="N", min=1, help="Attention heads.")] = Request.heads,
    vocabulary: Annotated[int, typer.Option(metavar="N", min=8, help="Tokens in the vocabulary.")] = Request.vocabulary,
    dropout: Annotated[
        float, typer.Option(metavar="RATE", help="0 compiles the variants without it.")
    ] = Request.dropout,
    triton: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A folder that holds another Triton to compile with.")
    ] = None,
    all_tiles: Annotated[
        bool, typer.Option("--all-tiles", help="Count attention under every tiling on offer, not only the default.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compile each kernel variant that a training step launches, with no GPU, and show what it uses."""
    if precision == "auto":
        precision = "bf16" if arch >= 80 else "fp16"
    request = Request(arch, precision, hidden, heads, vocabulary, dropout)
    _check(request)
    if triton is None and arch < 80 and (_VOLTA_TRITON / "triton").is_dir():
        triton = _VOLTA_TRITON
    if triton and not (triton / "triton").is_dir():
        raise UserError(f"--triton {triton} holds no Triton. Run pip install --no-deps --target {triton} triton==3.1.0")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--out {out} cannot be made a folder ({error.strerror}). Choose another path") from error

    report = _run_worker(request, out, triton, all_tiles)
    print(json.dumps(report) if as_json else _table(report))
    if report["attention"] and not as_json:
        print(f"\n{_cost_table(report['attention'])}")
    for fault in faults(report):
        print(f"warning: {fault}", file=sys.stderr)


def faults(report: dict[str, Any]) -> list[str]:
    """What would make a kernel slow, wrong or unable to start on the GPU."""
    arch, found = report["arch"], []
    for kernel in report["kernels"]:
        name = kernel["name"]
        if kernel["spills"]:
            found.append(f"{name} spills {kernel['spills']} bytes")
        if kernel["shared"] > (limit := MULTIPROCESSORS[arch].shared_limit):
            found.append(f"{name} needs {kernel['shared']} bytes of shared memory, and has {limit}")
        if name.startswith("attention") and report["precision"] != "fp32" and not kernel["tensor_core_instructions"]:
            found.append(f"{name} uses no tensor cores under Triton {report['triton']}; sm_70 and sm_75 need 3.1.0")
        if arch == 70 and kernel["transposes"]:
            found.append(f"{name} uses tl.trans, which gives wrong numbers on sm_70")
    return found


def _check(request: Request) -> None:
    if request.arch not in MULTIPROCESSORS:
        raise UserError(f"--arch {request.arch} is unknown. Use one of {', '.join(map(str, MULTIPROCESSORS))}")
    if request.precision not in ("fp32", "fp16", "bf16"):
        raise UserError(f"--precision {request.precision} is unknown. Use auto, fp32, fp16 or bf16")
    if request.precision == "bf16" and request.arch < 80:
        raise UserError(f"sm_{request.arch} has no bf16. Use --precision fp16")
    if request.hidden % request.heads:
        raise UserError(f"--hidden {request.hidden} does not divide among {request.heads} heads. Change --heads")
    if not 0 <= request.dropout < 1:
        raise UserError(f"--dropout {request.dropout} is not a rate. Give at least 0 and less than 1")


def _run_worker(request: Request, out: Path, triton: Path | None, all_tiles: bool) -> dict[str, Any]:
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    if triton:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(triton), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "paribus.bench.compile.compiler", json.dumps(asdict(request)), str(out)]
    command.append(json.dumps(all_tiles))
    worker = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if worker.returncode:
        reason = worker.stderr.strip().rpartition("\n")[2] or f"exit status {worker.returncode}"
        advice = ". Only Triton 3.1.0 serves sm_70 and sm_75: see --triton" if request.arch < 80 else ""
        raise UserError(f"compiling for sm_{request.arch} failed ({reason}){advice}")
    report: dict[str, Any] = json.loads(worker.stdout.splitlines()[-1])
    return report


def _table(report: dict[str, Any]) -> Table:
    rows = [[kernel["name"], *(str(kernel[key]) for key in _COLUMNS)] for kernel in report["kernels"]]
    caption = "sm_{arch}, {precision}, width {hidden}, heads {heads}, Triton {triton}. Spills and shared are bytes."
    return Table(["kernel", *_COLUMNS.values()], rows, caption.format(**report))


def _cost_table(kernels: list[dict[str, Any]]) -> Table:
    plain = ["tiles", "queries", "keys", "warps", "registers", "spills"]
    header = ["kernel", *plain, "instructions"]
    rows = [[each["name"], *(str(each[key]) for key in plain), f"{each['instructions']:.1f}"] for each in kernels]
    caption = "Counts of attention's hot loops, not timings. Instructions are for one score."
    if kernels[0]["cycles"]:
        header += [*kernels[0]["cycles"], "conflicts", "bound", "set by"]
        for row, each in zip(rows, kernels, strict=True):
            row += map(str, [*each["cycles"].values(), each["conflicts"], each["bound"], each["bound_by"]])
        caption += "\nThe later columns are cycles of one multiprocessor for 64 × 64 scores. Shared includes conflicts."
    return Table(header, rows, caption, left=(0, 1))
