import pytest

from paribus.engine.core.exceptions import UserError
from paribus.engine.study.pricing import stated_gpu
from paribus.engine.train.step import Trainer
from tests.support.watching import study


@pytest.mark.parametrize(("gpu", "precision", "peak"), [("v100", "auto", 125), ("T4", "fp32", 8.1), ("50", "fp32", 50)])
def test_a_gpu_that_is_not_at_hand_is_priced_from_flops_alone(gpu, precision, peak, stored, monkeypatch):
    monkeypatch.setattr(Trainer, "step", None)
    settings = "runtime.device=cuda", f"train.precision={precision}", "train.steps=1e12", "train.batch_size=4096"
    shown = study("--dry-run", "--gpu", gpu, "--mfu", 0.4, "optim.lr=0.1", *settings)
    rows = [line.split() for line in shown.splitlines() if line.startswith(("pretrain", "glue"))]
    # The grid also predicts its dev set, which is as large as its one epoch and costs a third as much.
    for (*_, flops, _, _, hours), share in zip((row[:8] for row in rows), (1, 4 / 3), strict=True):
        expected = share * float(flops) / (0.4 * peak * 1e12) / 3600
        assert float(hours.replace(",", "")) == pytest.approx(expected, rel=0.01, abs=0)
    assert "GPU-hours are an estimate" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("v100", None, True), "all three"),
        (("v100", 0.4, False), "all three"),
        (("v100", 40, True), "0.4 for 40%"),
        (("v100", float("nan"), True), "0.4 for 40%"),
        (("rtx4090", 0.4, True), "dense peak in TFLOP/s"),
        (("0", 0.4, True), "dense peak in TFLOP/s"),
    ],
)
def test_mistakes_say_what_to_give(options, message):
    with pytest.raises(UserError, match=message):
        stated_gpu(*options)
