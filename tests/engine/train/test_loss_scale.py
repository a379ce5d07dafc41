import pytest
import torch

from paribus.engine.errors import TrainingError
from paribus.engine.train.loss_scale import LossScale


def test_it_halves_on_overflow_and_doubles_after_2000_good_steps():
    scale = LossScale.for_dtype(torch.float16)
    for overflowed in [False] * 1999 + [True] + [False] * 1999:
        scale.update(overflowed)
    assert scale.value == 2**15
    scale.update(False)
    assert scale.value == 2**16


def test_it_never_falls_below_one():
    scale = LossScale.for_dtype(torch.float16)
    for _ in range(16):
        scale.update(True)
    with pytest.raises(TrainingError, match="loss scale of 1"):
        scale.update(True)


def test_other_precisions_are_never_scaled():
    scale = LossScale.for_dtype(torch.bfloat16)
    for _ in range(2001):
        scale.update(False)
    assert scale.value == 1
