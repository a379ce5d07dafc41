"""Short runs on real cards."""

import pytest
import torch

from paribus.engine.train.run import Run
from tests.support.models import OBJECTIVES
from tests.support.runs import assert_same_curves, column, paribus, pretrain_arguments, run_here, weights

pytestmark = pytest.mark.gpu
ON_GPU = {"runtime__device": "cuda", "model__hidden": 128, "train__steps": 20, "optim__lr": 1e-3}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-3), ("bf16", 2e-2)])
def test_a_card_follows_the_cpu(objective, precision, tolerance, corpus, tmp_path, monkeypatch):
    if precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no bf16")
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


def test_forward_and_backward_never_wait_for_the_card(corpus, tmp_path, monkeypatch):
    from paribus.engine.train.step import Trainer

    accumulate = Trainer._accumulate

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return accumulate(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "_accumulate", watched)
    assert run_here(corpus, tmp_path, train__precision="auto", **ON_GPU) == "finished"


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 2e-2)])
def test_nccl_ranks_follow_one(precision, tolerance, corpus, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two cards")
    options = ON_GPU | {"train__precision": precision, "runtime__allreduce_16bit": precision == "auto"}
    run_here(corpus, tmp_path / "one", **options)
    paribus(*pretrain_arguments(corpus, tmp_path / "two", **options), ranks=2)
    assert Run(tmp_path / "two").record().launches[0].ranks == 2
    assert_same_curves(tmp_path / "two", tmp_path / "one", tolerance)
