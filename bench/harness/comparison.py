"""Alternate the entries of a comparison, and sum up their timings."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from paribus.bench.harness.worker import Entrant, Turn, take_turns
from paribus.bench.harness.workload import Workload
from paribus.data.loader.objectives.notation import plain
from paribus.engine.core.exceptions import TrainingError
from paribus.engine.core.messages import say
from paribus.engine.device.hardware import total_memory

HEADERS = "tokens/s", "quartiles", "peak MiB", "% of GEMM peak"
_SIDE_BY_SIDE = 5  # footprints: two of our processes, and a peer, which takes up to three times as much

Heat = dict[int, list[Turn]]  # of entries that ran side by side, by their index


@dataclass(frozen=True)
class Method:
    rounds: int
    warmup: int
    steps: int
    apart: bool  # whether each process ends before the next starts, or else takes turns with others, a step at a time

    @classmethod
    def suited_to(cls, workload: Workload, rounds: int, warmup: int, steps: int, apart: bool) -> "Method":
        """On a GPU, whose speed holds steady and whose memory is scarce, processes always run apart."""
        device = workload.device
        if not apart and device.type == "cpu" and _SIDE_BY_SIDE * workload.footprint() > total_memory(device):
            say("Memory may not hold the contenders side by side, so they run one at a time, which is noisier.")
            apart = True
        return cls(rounds, warmup, steps, apart or device.type == "cuda")

    @property
    def turns(self) -> list[int]:
        return [self.warmup + self.steps] if self.apart else [self.warmup, *[1] * self.steps]

    def seconds(self, turns: list[Turn]) -> list[float]:
        """Of the steps that count."""
        return [time for turn in turns for time in turn.seconds][self.warmup :]


@dataclass(frozen=True)
class Throughput:
    objective: str
    contender: str
    ranks: int
    batch_size: int
    seq_len: int
    tokens_per_s: float  # the median over all timed steps, in real tokens
    quartiles: tuple[float, float]
    peak_mib: int  # of one rank
    ceiling_share: float  # useful FLOP/s over the measured GEMM peak
    ceiling_flops: float  # of all its devices
    fill: float  # real tokens over slots
    leads: list[float]  # each baseline's rate over this one's: the median over their steps, pair by pair

    def cells(self) -> list[str]:
        """Under `HEADERS`."""
        spread = "{:,.0f} to {:,.0f}".format(*self.quartiles)
        return [f"{self.tokens_per_s:,.0f}", spread, f"{self.peak_mib:,}", f"{self.ceiling_share:.0%}"]


def compare(baselines: Sequence[Entrant], others: Sequence[Entrant], method: Method) -> list[Throughput]:
    """All are held against the GEMM peak that the first measures. One of the `others` that cannot run is left out."""
    comparison = _Comparison(baselines, others, method)
    for number in range(method.rounds):
        comparison.run_round(number)
    return comparison.results()


class _Comparison:
    def __init__(self, baselines: Sequence[Entrant], others: Sequence[Entrant], method: Method) -> None:
        self._entries, self._method = dict(enumerate([*baselines, *others])), method
        self._baselines = range(len(baselines))
        self._heats: list[Heat] = []

    def run_round(self, number: int) -> None:
        """Processes that take turns all hold their memory, so the baselines meet one of the others at a time."""
        pairings = [[*self._baselines, index] for index in self._entries if index not in self._baselines]
        for members in pairings if pairings and not self._method.apart else [list(self._entries)]:
            self._heats.append(self._run_heat(members[:: -1 if number % 2 else 1], number))

    def results(self) -> list[Throughput]:
        first = [turn for heat in self._heats for turn in heat[0]]
        ceiling = statistics.median(turn.matmul_flops for turn in first if turn.matmul_flops)
        warmup, steps = self._method.warmup, self._method.steps
        timed = {index: entry.workload.steps(warmup + steps)[warmup:] for index, entry in self._entries.items()}
        tokens = {index: [step.tokens for step in own] for index, own in timed.items()}
        return [self._result(i, tokens, entry.workload.flops(timed[i]), ceiling) for i, entry in self._entries.items()]

    def _run_heat(self, members: list[int], number: int) -> Heat:
        heat: Heat = {index: [] for index in members}
        turns = self._method.turns
        with ExitStack() as stack:
            running = {i: stack.enter_context(closing(take_turns(self._entries[i], turns, i == 0))) for i in members}
            for turn in range(len(turns)):
                for index in list(heat)[:: -1 if turn % 2 else 1]:
                    entry, is_last = self._entries[index], turn == len(turns) - 1
                    try:
                        heat[index] += list(running[index]) if is_last else [next(running[index])]
                    except TrainingError as error:
                        if index in self._baselines:
                            raise
                        say(f"{entry} is left out. {error}")
                        del heat[index], self._entries[index]
                        continue
                    if is_last:
                        seconds = statistics.median(self._method.seconds(heat[index]))
                        say(f"Round {number + 1}, {entry}: {seconds:.3f} s a step")
        return heat

    def _result(self, index: int, tokens: dict[int, list[int]], flops: list[int], ceiling: float) -> Throughput:
        entry, method = self._entries[index], self._method
        workload, train = entry.workload, entry.workload.settings.train
        heats = [heat for heat in self._heats if index in heat]
        ceiling *= entry.ranks if workload.device.type == "cuda" else 1  # on a CPU, ranks share the cores

        def rates(whose: int, amounts: list[int]) -> list[float]:
            return [x / time for heat in heats for x, time in zip(amounts, method.seconds(heat[whose]), strict=True)]

        own = rates(index, tokens[index])
        low, rate, high = statistics.quantiles(own, method="inclusive")
        rivals = [] if index in self._baselines else [rates(each, tokens[each]) for each in self._baselines]
        return Throughput(
            *(plain(workload.settings.objective), entry.contender, entry.ranks, train.batch_size, train.seq_len),
            tokens_per_s=rate,
            quartiles=(low, high),
            peak_mib=max(heat[index][-1].peak_bytes for heat in heats) >> 20,
            ceiling_share=statistics.median(rates(index, flops)) / ceiling,
            ceiling_flops=ceiling,
            fill=statistics.mean(tokens[index]) / (train.batch_size * train.seq_len),
            leads=[statistics.median(a / b for a, b in zip(rival, own, strict=True)) for rival in rivals],
        )
