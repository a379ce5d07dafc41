import pytest
import torch

from paribus.engine.config.settings import OptimSettings
from paribus.engine.train.schedule import learning_rate, warmup_steps


@pytest.mark.parametrize(("warmup", "steps", "expected"), [(0.07, 100, 7), (0.1, 11, 2), (0, 9, 0), (1, 9, 1)])
def test_a_share_of_the_steps_is_rounded_up_but_not_for_an_error_of_floats(warmup, steps, expected):
    """In floats, 0.07 × 100 is a little over 7."""
    assert warmup_steps(OptimSettings(warmup=warmup), steps) == expected


def test_the_rate_rises_from_zero_and_falls_towards_it():
    assert [learning_rate(OptimSettings(lr=4, warmup=2), done, 6) for done in range(6)] == [0, 2, 4, 3, 2, 1]


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant", "wsd"])
def test_each_schedule_is_that_of_transformers(schedule):
    from transformers import get_scheduler

    names = {"constant": "constant_with_warmup", "wsd": "warmup_stable_decay"}
    cooldown = {"num_decay_steps": 10, "decay_type": "linear"} if schedule == "wsd" else {}
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = get_scheduler(names.get(schedule, schedule), optimizer, 5, 50, cooldown).lr_lambdas[0]
    optim = OptimSettings(lr=1, warmup=5, schedule=schedule, cooldown=0.2)
    assert [learning_rate(optim, done, 50) for done in range(50)] == pytest.approx([*map(theirs, range(50))])


@pytest.mark.parametrize(
    ("cooldown", "rates"), [(2, [0, 2, 4, 4, 4, 2]), (1e-9, [0, 2, 4, 4, 4, 4]), (9, [0, 2, 4, 3, 2, 1])]
)
def test_a_cooldown_takes_its_steps_or_all_that_the_warmup_leaves(cooldown, rates):
    optim = OptimSettings(lr=4, warmup=2, schedule="wsd", cooldown=cooldown)
    assert [learning_rate(optim, done, 6) for done in range(6)] == rates
