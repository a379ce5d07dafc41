"""Alternate the entries of a comparison, and sum up their timings."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from paribus.bench.worker import Entry, Timings, time_entry
from paribus.engine.errors import TrainingError
from paribus.engine.messages import say

HEADERS = "tokens/s", "quartiles", "peak MiB", "of ceiling"


@dataclass(frozen=True)
class Result:
    objective: str
    contender: str
    ranks: int
    batch_size: int
    seq_len: int
    tokens_per_s: float  # the median over all timed steps, in real tokens
    quartiles: tuple[float, float]
    peak_mib: int  # of one rank
    ceiling_share: float  # useful FLOP/s over the matrix-product ceiling
    ceiling_flops: float  # of all ranks
    fill: float  # real tokens over slots

    def cells(self) -> list[str]:
        """Under `HEADERS`."""
        spread = "{:,.0f} to {:,.0f}".format(*self.quartiles)
        return [f"{self.tokens_per_s:,.0f}", spread, f"{self.peak_mib:,}", f"{self.ceiling_share:.0%}"]


def compare(entries: Sequence[Entry], rounds: int, warmup: int, steps: int) -> list[Result]:
    """All are held against one ceiling. An entry that cannot run is left out, unless it is the first."""
    timings: dict[int, list[Timings]] = {index: [] for index in range(len(entries))}
    for turn in range(rounds):
        for index in list(timings)[:: -1 if turn % 2 else 1]:
            try:
                timings[index].append(timing := time_entry(entries[index], warmup, steps))
            except TrainingError as error:
                if index == 0:
                    raise
                say(f"{_name(entries[index])} is left out. {error}")
                del timings[index]
                continue
            say(f"Round {turn + 1}, {_name(entries[index])}: {statistics.median(timing.seconds):.3f} s a step")

    ceiling = statistics.median(timing.matmul_flops for turns in timings.values() for timing in turns)
    return [_result(entries[index], turns, ceiling, warmup) for index, turns in timings.items()]


def _name(entry: Entry) -> str:
    settings, ranks = entry.workload.settings, f" on {entry.ranks} ranks" * (entry.ranks > 1)
    return f"{entry.contender} {settings.objective} {settings.train.batch_size} × {settings.train.seq_len}{ranks}"


def _result(entry: Entry, turns: list[Timings], ceiling: float, warmup: int) -> Result:
    workload, train = entry.workload, entry.workload.settings.train
    timed = workload.steps(warmup + len(turns[0].seconds))[warmup:]

    def rates(amounts: list[int]) -> list[float]:
        return [amount / time for turn in turns for amount, time in zip(amounts, turn.seconds, strict=True)]

    tokens = [step.tokens for step in timed]
    low, rate, high = statistics.quantiles(rates(tokens), method="inclusive")
    return Result(
        *(workload.settings.objective, entry.contender, entry.ranks, train.batch_size, train.seq_len),
        tokens_per_s=rate,
        quartiles=(low, high),
        peak_mib=max(turn.peak_bytes for turn in turns) >> 20,
        ceiling_share=statistics.median(rates(workload.flops(timed))) / (ceiling * entry.ranks),
        ceiling_flops=ceiling * entry.ranks,
        fill=statistics.mean(tokens) / (train.batch_size * train.seq_len),
    )
