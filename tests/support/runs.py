"""Tiny runs, in this process or in real ones."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from paribus.engine.config.recipe import load_settings
from paribus.engine.runs.sources import open_model
from paribus.engine.train.pretraining import pretrain

TINY = {
    "model.hidden": 32,
    "model.positions": 80,
    "train.steps": 6,
    "train.batch_size": 7,
    "train.seq_len": 48,
    "train.precision": "fp32",
    "optim.lr": 1e-2,
    "optim.warmup": 2,
    "runtime.device": "cpu",
    "runtime.log_every": 1,
}
ROOT = Path(__file__).parents[2]
_PORTS = iter(range(10_000 + os.getpid() % 100 * 200, 32_768))  # each of xdist's workers starts at its own


def overrides(**changes):
    """Write `train__steps=3` for train.steps=3, and None to leave a setting to the recipe."""
    values = TINY | {key.replace("__", "."): value for key, value in changes.items()}
    dropped = "model." if values.get("init") else "-"
    return [f"{key}={value}" for key, value in values.items() if value is not None and not key.startswith(dropped)]


def run_here(corpus, out, **changes):
    return pretrain(load_settings("bert-tiny", overrides(**changes)), corpus.path, out)


def pretrain_arguments(corpus, out, **changes):
    return ["pretrain", "bert-tiny", "--data", corpus.path, "--out", out, *overrides(**changes)]


def lines(run, key="loss"):
    records = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [record for record in records if key in record]


def column(run, key):
    return [record[key] for record in lines(run, key)]


def weights(run):
    return open_model(str(run)).weights


def assert_same_curves(actual, expected, tolerance=1e-4):
    for key in ("loss", "grad_norm", "tokens", "validation_loss"):
        assert column(actual, key) == pytest.approx(column(expected, key), rel=tolerance)


def free_port():
    """Below the ports that the kernel hands out, one of which another test's ranks could get before ours bind it."""
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No port is free.")


def torchrun(ranks, *options):
    """The start of a command line, up to the module's name."""
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address, *options, "-m"]


def environment(**extra):
    return os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | extra


def start(*command, **extra):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([str(part) for part in command], cwd=ROOT, env=environment(**extra), text=True, **pipes)


def finish(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.terminate()
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def paribus(*arguments, ranks=None, status=0, **extra):
    launcher = torchrun(ranks) if ranks else [sys.executable, "-m"]
    return finish(start(*launcher, "paribus", *arguments, **extra), status)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_a_step(run, process):
    metrics = run / "metrics.jsonl"
    wait_for(lambda: process.poll() is not None or (metrics.exists() and metrics.stat().st_size))
    assert process.poll() is None, process.communicate()[1]
