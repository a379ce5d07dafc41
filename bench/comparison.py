"""Alternate the contenders on one workload, and sum up their timings."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from paribus.bench.worker import Timings, time_in_new_process
from paribus.bench.workload import Workload
from paribus.engine.errors import TrainingError
from paribus.engine.messages import say
from paribus.engine.model.flops import pretraining_flops


@dataclass(frozen=True)
class Result:
    objective: str
    contender: str
    tokens_per_s: float  # the median over all timed steps, in real tokens
    quartiles: tuple[float, float]
    peak_mib: int
    ceiling_share: float  # useful FLOP/s over the matrix-product ceiling
    ceiling_flops: float
    fill: float  # real tokens over slots


def compare(workload: Workload, names: Sequence[str], rounds: int, warmup: int, steps: int) -> list[Result]:
    objective, train = workload.settings.objective, workload.settings.train
    timings: dict[str, list[Timings]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in list(timings)[:: -1 if turn % 2 else 1]:
            try:
                timings[name].append(time_in_new_process(name, workload, warmup, steps))
            except TrainingError as error:
                if name == names[0]:
                    raise
                say(f"{objective}: {name} is left out. {error}")
                del timings[name]
                continue
            say(f"{objective}, round {turn + 1}: {name} {statistics.median(timings[name][-1].seconds):.3f} s a step")

    timed, shape = workload.steps(warmup + steps)[warmup:], workload.shape
    ceiling = statistics.median(timing.matmul_flops for turns in timings.values() for timing in turns)
    fill = sum(step.tokens for step in timed) / (steps * train.batch_size * train.seq_len)
    results = []
    for name, turns in timings.items():
        samples = [pair for timing in turns for pair in zip(timed, timing.seconds, strict=True)]
        low, rate, high = statistics.quantiles([step.tokens / time for step, time in samples], method="inclusive")
        flops = statistics.median(pretraining_flops(shape, objective, step) / time for step, time in samples)
        peak = max(timing.peak_bytes for timing in turns) >> 20
        results.append(Result(objective, name, rate, (low, high), peak, flops / ceiling, ceiling, fill))
    return results
