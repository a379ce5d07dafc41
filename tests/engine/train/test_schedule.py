import pytest

from paribus.engine.config.settings import OptimSettings
from paribus.engine.train.schedule import learning_rate, warmup_steps


@pytest.mark.parametrize(("warmup", "steps", "expected"), [(0.07, 100, 7), (0.1, 11, 2), (0, 9, 0), (1, 9, 1)])
def test_a_share_of_the_steps_is_rounded_up_but_not_for_an_error_of_floats(warmup, steps, expected):
    """In floats, 0.07 × 100 is a little over 7."""
    assert warmup_steps(OptimSettings(warmup=warmup), steps) == expected


def test_the_rate_rises_from_zero_and_falls_towards_it():
    assert [learning_rate(OptimSettings(lr=4, warmup=2), done, 6) for done in range(6)] == [0, 2, 4, 3, 2, 1]
