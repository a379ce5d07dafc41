"""Queueing a step before the last one's outcome is known, as on a GPU, changes nothing that a run leaves."""

import json
import re

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from paribus.engine.device.world import World
from paribus.engine.runs.run import Run
from paribus.engine.train import loop, loss_scale, meter
from paribus.engine.train.step import Trainer
from tests.support.gpus import CUDA
from tests.support.runs import lines, run_here

TIMES = ("tokens_per_s", "tflops", "peak_memory_bytes", "data_wait_s", "checkpoint_s")


def left_behind(run):
    log = [{key: key in TIMES or value for key, value in line.items()} for line in lines(run, "step")]
    saved = [json.loads((path / "checkpoint.json").read_text()) for path in Run(run).checkpoints.paths()]
    return log, [[each[key] for key in ("position", "updates", "loss_scale", "files")] for each in saved]


@pytest.mark.parametrize("time_limit", [None, 1e-9])
def test_running_ahead_leaves_the_same_log_and_checkpoints(time_limit, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "INITIAL", 2.0**21)
    monkeypatch.setattr(loss_scale, "GROWTH_INTERVAL", 2)
    options = {"train__precision": "fp16", "train__steps": 14, "runtime__time_limit": time_limit, "model__layers": 1}
    options |= {"runtime__checkpoint_every": 4, "runtime__validate_every": 5, "runtime__keep_checkpoints": 99}
    for runs_ahead in (False, True):
        monkeypatch.setitem(loop.RUNS_AHEAD, "cpu", runs_ahead)
        while run_here(corpus, tmp_path / str(runs_ahead), runtime__milestones=7, **options) == "stopped":
            pass
    assert 2 < len(lines(tmp_path / "True", "skipped")) < 12
    assert left_behind(tmp_path / "True") == left_behind(tmp_path / "False")


def test_the_host_waits_for_its_newest_step_only_to_validate_save_or_profile(corpus, tmp_path, monkeypatch):
    step, queued, drained = Trainer.step, [], []

    def watched(*arguments):
        outcome, number = step(*arguments), len(queued) + 1
        queued.append(number)
        return lambda: drained.extend([number] * (number == queued[-1])) or outcome()

    monkeypatch.setitem(loop.RUNS_AHEAD, "cpu", True)
    monkeypatch.setattr(Trainer, "step", watched)
    options = {"runtime__checkpoint_every": 9, "runtime__validate_every": 13, "runtime__profile": "[4,6]"}
    run_here(corpus, tmp_path, train__steps=16, runtime__milestones=11, **options)
    assert drained == [3, 6, 9, 11, 13, 16]


def test_the_log_the_progress_line_and_tensorboard_show_what_the_devices_do(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(meter, "peak_tflops", lambda *_: 50.0)
    run_here(corpus, tmp_path, runtime__log_every=6)
    (line,), history = lines(tmp_path), Run(tmp_path).checkpoints.newest(print).history
    assert line["targets"] == history.position.targets
    assert line["tflops"] * 1e12 / line["tokens_per_s"] == pytest.approx(history.flops / line["tokens"], rel=2e-3)
    assert line["mfu"] == pytest.approx(line["tflops"] / 50, rel=2e-3)
    assert 1e8 < line["peak_memory_bytes"] < 1e11
    assert re.search(r" left  \d{1,3}\.\d [MG]FLOP/s  MFU 0%  [\d.]+ GiB", capsys.readouterr().err)
    assert {"tflops", "mfu", "peak_memory_bytes"} <= set(
        EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    )


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("Tesla V100-SXM2-16GB", 125),
        ("Tesla V100-PCIE-32GB", 112),
        ("Tesla V100S-PCIE-32GB", 130),
        ("NVIDIA A100 80GB PCIe", 312),
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA GH200 480GB", 989),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA T400", None),
    ],
)
def test_mfu_is_given_only_where_the_peak_is_known(name, peak, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 7)
    read = meter.Meter(World(CUDA, size=4), torch.float16).read(200e12)
    assert read == {"tflops": 200, "peak_memory_bytes": 7} | ({"mfu": pytest.approx(50 / peak, 1e-3)} if peak else {})
