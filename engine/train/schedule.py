import math

from paribus.engine.config.phases import steps_in
from paribus.engine.config.settings import OptimSettings


def warmup_steps(optim: OptimSettings, steps: int) -> int:
    return steps_in(optim.warmup, steps)


def steps_before_decay(optim: OptimSettings, steps: int) -> int:
    """Until then, the rate depends on the warm-up alone."""
    stable_until = {"constant": steps, "wsd": steps - steps_in(optim.cooldown, steps)}.get(optim.schedule, 0)
    return max(warmup_steps(optim, steps), stable_until)


def learning_rate(optim: OptimSettings, done: int, steps: int) -> float:
    """The rate after `done` of `steps` steps."""
    warmup = warmup_steps(optim, steps)
    if done < warmup:
        return optim.lr * (done / warmup)
    left = (steps - done) / (steps - warmup)
    match optim.schedule:
        case "linear":
            return optim.lr * left
        case "cosine":
            return optim.lr * (1 - math.cos(math.pi * left)) / 2
        case "constant":
            return optim.lr
        case "wsd":  # a cooldown that would begin within the warm-up begins at its end
            return optim.lr * min(1, max(left, (steps - done) / max(steps_in(optim.cooldown, steps), 1)))
