"""The steps of one contender, timed a turn at a time, in one new process or in one for each rank."""

import os
import socket
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch

from paribus.bench.harness.ceiling import matmul_ceiling
from paribus.bench.harness.contenders import contender
from paribus.bench.harness.processes import in_new_processes
from paribus.bench.harness.workload import Workload
from paribus.data.loader.objectives.notation import plain
from paribus.data.loader.plugins import load_plugins
from paribus.engine.core.exceptions import TrainingError
from paribus.engine.device.hardware import seconds
from paribus.engine.device.memory import explain_out_of_memory
from paribus.engine.device.world import join
from paribus.engine.train.meter import peak_memory

_SPINNING = 0.03  # seconds. Idle OpenMP threads spin for some milliseconds, which the next contender would pay for.
_CEILING_SAMPLES = 5  # for each step


@dataclass(frozen=True)
class Entrant:
    contender: str
    workload: Workload
    ranks: int = 1  # they share the workload's batch

    def __str__(self) -> str:
        settings, ranks = self.workload.settings, f" on {self.ranks} ranks" * (self.ranks > 1)
        batch = f"{settings.train.batch_size} × {settings.train.seq_len}"
        return f"{self.contender} {plain(settings.objective)} {batch}{ranks}"


@dataclass(frozen=True)
class Turn:
    """As the first rank saw it."""

    seconds: list[float]  # of each step
    peak_bytes: int  # so far
    matmul_flops: float | None  # the ceiling, measured right after those steps


def take_turns(entry: Entrant, turns: Sequence[int], with_ceiling: bool) -> Generator[Turn, None, None]:
    """Each turn has as many steps as `turns` says, and runs when it is asked for."""
    if entry.ranks == 1:
        return in_new_processes(_time_turns, [(entry, turns, with_ceiling)])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    threads = max(torch.get_num_threads() // entry.ranks, 1)
    return in_new_processes(_be_a_rank, [(n, port, threads, entry, turns, with_ceiling) for n in range(entry.ranks)])


def _be_a_rank(
    rank: int, port: int, threads: int, entry: Entrant, turns: Sequence[int], with_ceiling: bool
) -> Iterator[Turn]:
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": entry.ranks, "LOCAL_WORLD_SIZE": entry.ranks}
    os.environ.update(
        {name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    torch.set_num_threads(threads)
    try:
        yield from _time_turns(entry, turns, with_ceiling)
    except Exception as error:
        raise TrainingError(f"One of {entry.ranks} ranks failed: {error}") from error


def _time_turns(entry: Entrant, turns: Sequence[int], with_ceiling: bool) -> Iterator[Turn]:
    workload, device = entry.workload, entry.workload.device
    load_plugins(workload.plugins)
    with join(device) as world, explain_out_of_memory(workload.micro_batch_size):
        steps = iter(workload.steps(sum(turns), world.rank, world.size))
        ready = contender(entry.contender, workload, world)
        for count in turns:
            times = [seconds(ready(step), device) for step in islice(steps, count)]
            peak = peak_memory(device)
            ceiling = matmul_ceiling(workload, _CEILING_SAMPLES * count) if with_ceiling and count else None
            time.sleep(_SPINNING)
            yield Turn(times, peak, ceiling)
