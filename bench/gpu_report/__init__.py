"""`python -m paribus.bench gpu-report`. It runs the public commands, and never imports torch or holds a GPU."""

import json
import math
import os
import platform
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from paribus.bench.gpu_report.stages import Stage, run_stage
from paribus.bench.harness.bench_options import RESULTS, Out
from paribus.data.io.files import write_text
from paribus.engine.cli.exits import FAILED
from paribus.engine.core.messages import say
from paribus.engine.device.driver import gpus, query
from paribus.engine.runs.version import code_version

_WRITE_DATA = (
    "import sys, pathlib; from paribus.data.demo import python_docs, toy_tasks; text = pathlib.Path(sys.argv[1]); "
    "python_docs.write_python_docs(text); toy_tasks.write_demo_tasks(text, text.parent)"
)


def gpu_report(
    minutes: Annotated[float, typer.Option(metavar="N", min=1, help="The time limit of all stages together.")] = 7.8,
    ranks: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Of the short runs. Default: one for each GPU.")
    ] = None,
    tiny: Annotated[bool | None, typer.Option("--tiny/--full", help="Default: tiny if there is no GPU.")] = None,
    out: Out = RESULTS,
) -> None:
    """Check, train and measure on this machine, into one Markdown file. Exits with 1 unless every stage passes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running stage is ended too
    listed, visible = gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(listed) if visible is None else min(len(listed), len(re.findall(r"(?:^|,) *\w", visible)))
    ranks, tiny = ranks or max(count, 1), not count if tiny is None else tiny
    installed = {each.name: each.version for each in reversed(list(metadata.distributions()))}
    machine = {
        "hardware": {"cards": list(map(str, listed)), "cores": os.cpu_count(), "system": platform.platform()},
        "versions": {"python": platform.python_version(), "paribus": code_version()}
        | {name: installed.get(name) for name in ("torch", "triton", "numpy", "transformers", "apex")},
        "settings": {"minutes": minutes, "ranks": ranks, "tiny": tiny},
    }
    with tempfile.TemporaryDirectory(prefix="paribus-", ignore_cleanup_errors=True) as scratch:
        if not write_report(_stages(Path(scratch), ranks, tiny), 60 * minutes, machine, out):
            raise typer.Exit(FAILED)


def _stages(scratch: Path, ranks: int, tiny: bool) -> list[Stage]:
    """Those that compile much come last, where they get the time that the others have left over."""
    python, corpus, model, text = [sys.executable, "-m"], scratch / "corpus", scratch / "model", scratch / "text.jsonl"
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", "-m"]
    pretrain, finetune = ["pretrain", "bert-tiny", f"--data={corpus}"], ["finetune", str(model)]

    def resumed(seconds: int, name: str, *arguments: str) -> Stage:
        whole, broken = scratch / f"{name}-whole", scratch / f"{name}-broken"
        run = [*python, *(torchrun if ranks > 1 else []), "paribus", name, *arguments]
        run += ["train.steps=20", f"train.batch_size={4 * ranks}", "runtime.log_every=1", "--out"]
        commands = [[*run, str(whole)], [*run, str(broken), "runtime.time_limit=1e-9"], [*run, str(broken)]]
        return Stage(name, seconds, commands, partial(check_resumed, whole, broken))

    def bench(seconds: int, name: str, *arguments: str) -> Stage:
        out, size = scratch / name, ["--recipe=bert-tiny", "train.seq_len=64"] if tiny else []
        command = [*python, "paribus.bench", *arguments, *size, f"--out={out}"]
        return Stage(name, seconds, [command], lambda: json.loads(next(out.glob("*.json")).read_text()))

    data = [
        [sys.executable, "-c", _WRITE_DATA, str(text)],
        [*python, "paribus", "prepare", str(text), f"--out={corpus}", "--train-vocab=4096", "--validation=0.03"],
        [*python, "paribus", *pretrain, f"--out={model}", "train.steps=0", "runtime.device=cpu"],
    ]
    step = ["step", "--rounds=1", *(["--peers=stock"] if tiny else ["--peers=compiled", "--steps=20"])]
    # On a GPU the tests mostly compile, so several workers share it, unless it admits only one process.
    workers = [] if "Exclusive" in query("compute_mode") else ["-n=auto", "--maxprocesses=6", "--dist=worksteal"]
    tests = ["tests/kernels", "-k", "embedding"] if tiny else ["tests", *workers]
    return [
        Stage("doctor", 55, [[*python, "paribus", "doctor"]]),
        Stage("data", 20, data),
        resumed(60, *pretrain),
        resumed(45, *finetune, f"--task={scratch / 'generated-order.yaml'}"),
        bench(25, "ops", "ops"),
        bench(20, "profile", "profile", "--no-trace"),
        bench(95, "step", *step, "objective=mlm"),
        bench(70, "step-mrpc", *step, "--task=mrpc"),
        # When interrupted, pytest waits 10 seconds for its workers before it tells of the failures so far.
        Stage("tests", 78, [[*python, "pytest", "-q", "--tb=short", "-m", "gpu or on_gpu", *tests]], grace=16),
    ]


def check_resumed(whole: Path, broken: Path) -> dict[str, Any]:
    """The broken run must have stopped, resumed, and logged the losses of the whole one."""
    logs = (map(json.loads, (run / "metrics.jsonl").read_text().splitlines()) for run in (whole, broken))
    expected, losses = ({line["step"]: line["loss"] for line in log if line.get("loss") is not None} for log in logs)
    record = json.loads((broken / "run.json").read_text())
    if not 0 < record["launches"][-1]["step"] < max(losses, default=0):
        raise ValueError("the run did not stop and then train on")
    tolerance = 0.05 if record["settings"]["train"]["attention"] == "sdpa" else 0  # its dropout does not repeat
    for step in sorted(expected.keys() | losses.keys()):
        if not math.isclose(a := losses.get(step, math.nan), b := expected.get(step, math.nan), rel_tol=tolerance):
            raise ValueError(f"step {step} has the loss {a} in the resumed run, and {b} in the unbroken one")
    return {"losses": losses, "tolerance": tolerance, "launches": record["launches"]}


def write_report(stages: Sequence[Stage], seconds: float, machine: dict[str, Any], out: Path) -> bool:
    """Whether all stages passed. They share the time in proportion to their own, and hand on what they leave."""
    out.mkdir(parents=True, exist_ok=True)
    stem = out / f"gpu-report-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    rows = [{"name": each.name, "status": "not run", "seconds": 0, "result": None, "output": ""} for each in stages]

    def save() -> bool:
        ok = all(row["status"] == "passed" for row in rows)
        document = {"format": "paribus-gpu-report", "version": 1, "ok": ok, **machine, "stages": rows}
        write_text(stem.with_suffix(".json"), json.dumps(document, indent=2) + "\n")
        write_text(stem.with_suffix(".md"), _markdown(machine, rows))
        return ok

    ok, deadline = save(), time.monotonic()
    for index, stage in enumerate(stages):
        deadline += seconds * stage.seconds / sum(each.seconds for each in stages)
        rows[index] = row = run_stage(stage, deadline)
        ok = save()
        say(f"{stage.name}: {row['status']} after {row['seconds']:.0f} s")
        if row["status"] != "passed":
            say("\n".join(row["output"].splitlines()[-20:]))
    print(stem.with_suffix(".md"))
    return ok


def _markdown(machine: dict[str, Any], rows: Sequence[dict[str, Any]]) -> str:
    facts = "\n".join(f"{key}: {value}" for part in machine.values() for key, value in part.items())
    lines = ["# paribus on this machine", "", _fenced(facts), "", "| Stage | Outcome | Seconds |", "|---|---|--:|"]
    lines += [f"| {row['name']} | {row['status']} | {row['seconds']:.0f} |" for row in rows]
    lines += [f"\n## {row['name']}\n\n{_fenced(row['output'])}" for row in rows if row["output"]]
    return "\n".join(lines) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"
