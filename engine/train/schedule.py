import math

from paribus.engine.config.settings import OptimSettings


def warmup_steps(optim: OptimSettings, steps: int) -> int:
    return math.ceil(round(optim.warmup * steps, 6)) if optim.warmup < 1 else int(optim.warmup)


def learning_rate(optim: OptimSettings, done: int, steps: int) -> float:
    """The rate after `done` of `steps` steps: up from 0, then down to 0, in straight lines, as in BERT."""
    warmup = warmup_steps(optim, steps)
    return optim.lr * (done / warmup if done < warmup else (steps - done) / (steps - warmup))
