import numpy as np
import pytest

from paribus.engine.config.recipe import load_settings
from paribus.engine.runs.final_loss import blow_up

STEPS = np.arange(10, 2001, 10)
LEARNING = 3 + 7.3 * np.exp(-STEPS / 200)  # from the 10.3 of an untrained model
COLLAPSED = np.where(STEPS > 1200, 7.0, LEARNING)


def warning(losses, *overrides, validation=()):
    lines = [{"step": int(step), "loss": float(loss)} for step, loss in zip(STEPS, losses, strict=False)]
    lines += [{"step": step, "validation_loss": loss} for step, loss in validation]
    settings = load_settings("bert-tiny", ["train.steps=2000", *overrides])
    return blow_up(sorted(lines, key=lambda line: line["step"]), settings, 30_000)


def test_a_loss_that_rose_and_stayed_is_a_blow_up_though_it_is_below_an_untrained_one():
    assert "fell to 3.02 by step 1,200, then blew up, and was still at 7.00 at step 2,000" in warning(COLLAPSED)
    assert "far above the 10.31" in warning(COLLAPSED * 3)
    assert "far above" in warning(LEARNING, validation=[(2000, 16.0)])


@pytest.mark.parametrize(
    "losses",
    [
        np.where((STEPS > 1200) & (STEPS < 1600), 9.0, LEARNING),
        np.where(STEPS == 2000, 40.0, LEARNING),
        np.where(STEPS == 1000, 0.0, LEARNING),
        np.where(STEPS > 500, 2.5, 2.0),
        [10.3, 4, 4, 4, 4, 4, 9, 9, 9],
        [],
    ],
    ids=["recovered", "a last spike", "a lucky batch", "a trained model warms up again", "very short", "not begun"],
)
def test_these_are_none(losses):
    assert warning(losses) is None


def test_noise_is_none_and_hides_none():
    rng = np.random.default_rng(0)
    for length in [12, 20, 50, 200] * 25:
        assert warning(6 * rng.lognormal(0, 0.25, length), "objective=diffusion") is None
    assert warning(COLLAPSED + rng.normal(0, 0.5, len(STEPS)), "objective=diffusion")


def test_a_phase_is_judged_by_itself():
    assert warning(COLLAPSED, "earlier_phases={l2r: 1200}") is None
    assert warning(COLLAPSED, "earlier_phases={l2r: 600}")
    assert warning(COLLAPSED[:180], "earlier_phases={l2r: 1900}")


def test_under_a_rising_mask_rate_validation_must_agree():
    rising = "mask.final_rate=0.9"
    assert warning(COLLAPSED, rising, validation=[(1000, 7.5), (2000, 7.0)]) is None
    assert warning(COLLAPSED, rising, validation=[(1000, 5.0), (2000, 7.0)])
    assert warning(COLLAPSED, "mask.final_rate=0.05")
