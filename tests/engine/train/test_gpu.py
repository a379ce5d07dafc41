"""Short runs on real GPUs."""

import pytest
import torch

from paribus.engine.runs.run import Run
from paribus.engine.train import graphs
from paribus.engine.train.step import Trainer
from tests.support.models import OBJECTIVES
from tests.support.runs import assert_same_curves, column, paribus, pretrain_arguments, run_here, weights

pytestmark = pytest.mark.gpu
ON_GPU = {"runtime__device": "cuda", "model__hidden": 128, "train__steps": 20, "optim__lr": 1e-3}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-3), ("bf16", 2e-2)])
def test_a_gpu_follows_the_cpu(objective, precision, tolerance, corpus, tmp_path, monkeypatch):
    if precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no bf16")
    monkeypatch.setattr("paribus.engine.train.loss_scale.INITIAL", 1024.0)
    run_here(
        corpus, tmp_path / "gpu", objective=objective, train__precision=precision, train__attention="fused", **ON_GPU
    )
    run_here(corpus, tmp_path / "cpu", objective=objective, **ON_GPU | {"runtime__device": "cpu"})
    assert column(tmp_path / "gpu", "loss") == pytest.approx(column(tmp_path / "cpu", "loss"), rel=tolerance)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_sdpa_follows_the_fused_attention(objective, corpus, tmp_path):
    options = ON_GPU | {"objective": objective, "train__precision": "auto", "model__attention_dropout": 0}
    for attention in ("fused", "sdpa"):
        run_here(corpus, tmp_path / attention, train__attention=attention, **options)
    assert column(tmp_path / "sdpa", "loss") == pytest.approx(column(tmp_path / "fused", "loss"), rel=2e-2)


def test_a_resumed_run_repeats_every_bit(corpus, tmp_path):
    options = ON_GPU | {"train__precision": "fp16", "train__attention": "fused"}
    run_here(corpus, tmp_path / "whole", **options)
    for limit in (1e-9, 1e-9, None):
        run_here(corpus, tmp_path / "broken", runtime__time_limit=limit, **options)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["auto", "torch"])
def test_a_step_never_waits_for_the_gpu(optimizer, corpus, tmp_path, monkeypatch):
    step = Trainer.step

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "step", watched)
    options = {"train__precision": "fp16", "runtime__graphs": False, "runtime__optimizer": optimizer}
    assert run_here(corpus, tmp_path, **options, **ON_GPU) == "finished"


def test_graphs_take_over_and_change_no_bit(corpus, tmp_path, monkeypatch):
    options = ON_GPU | {"train__precision": "auto", "train__attention": "fused", "runtime__micro_batch_size": 4}
    captures, capture = [], graphs.CudaPool.capture
    monkeypatch.setattr(graphs.CudaPool, "capture", lambda *arguments: captures.append(1) or capture(*arguments))
    run_here(corpus, tmp_path / "replayed", **options)
    assert (len(captures) > 1, graphs.Graphs.has_failed) == (True, False)
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    run_here(corpus, tmp_path / "eager", **options)
    torch.testing.assert_close(weights(tmp_path / "replayed"), weights(tmp_path / "eager"), rtol=0, atol=0)


@pytest.mark.parametrize("blas", ["cublas", "cublaslt"])
def test_each_blas_passes_its_check_and_follows_torchs(blas, corpus, tmp_path):
    for name in (blas, "torch"):
        run_here(corpus, tmp_path / name, runtime__blas=name, train__precision="auto", **ON_GPU)
    assert Run(tmp_path / blas).record().settings.runtime.blas == blas
    assert column(tmp_path / blas, "loss") == pytest.approx(column(tmp_path / "torch", "loss"), rel=2e-2)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 2e-2)])
def test_nccl_ranks_follow_one(precision, tolerance, corpus, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two GPUs")
    options = ON_GPU | {"train__precision": precision, "runtime__allreduce_16bit": precision == "auto"}
    run_here(corpus, tmp_path / "one", **options)
    paribus(*pretrain_arguments(corpus, tmp_path / "two", **options), ranks=2)
    assert Run(tmp_path / "two").record().launches[0].ranks == 2
    assert_same_curves(tmp_path / "two", tmp_path / "one", tolerance)
