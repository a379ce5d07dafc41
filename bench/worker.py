"""Time the steps of one contender, in one new process or in one for each rank."""

import os
import socket
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue

import torch
from torch.multiprocessing.spawn import ProcessException, spawn

from paribus.bench.ceiling import matmul_ceiling
from paribus.bench.contenders import contender
from paribus.bench.processes import in_new_process, peak_resident_bytes
from paribus.bench.workload import Workload
from paribus.engine.errors import TrainingError
from paribus.engine.train.hardware import keep_freed_memory, seconds
from paribus.engine.train.memory import explain_out_of_memory
from paribus.engine.train.world import join


@dataclass(frozen=True)
class Entry:
    contender: str
    workload: Workload
    ranks: int = 1  # they share the workload's batch


@dataclass(frozen=True)
class Timings:
    """Those of the first rank."""

    seconds: list[float]  # of each step after the warm-up
    peak_bytes: int
    matmul_flops: float  # the ceiling, measured right after those steps


def time_entry(entry: Entry, warmup: int, steps: int) -> Timings:
    if entry.ranks == 1:
        return in_new_process(_time, entry, warmup, steps)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    results: SimpleQueue[Timings] = torch.multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(torch.get_num_threads() // entry.ranks, 1)
    try:
        spawn(_be_a_rank, (port, threads, results, entry, warmup, steps), entry.ranks)
    except ProcessException as error:
        raise TrainingError(f"One of {entry.ranks} ranks failed: {str(error).strip().splitlines()[-1]}") from error
    return results.get()


def _be_a_rank(
    rank: int, port: int, threads: int, results: "SimpleQueue[Timings]", entry: Entry, warmup: int, steps: int
) -> None:
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": entry.ranks, "LOCAL_WORLD_SIZE": entry.ranks}
    os.environ.update(
        {name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    torch.set_num_threads(threads)
    timings = _time(entry, warmup, steps)
    if rank == 0:
        results.put(timings)


def _time(entry: Entry, warmup: int, steps: int) -> Timings:
    from torch._dynamo.exc import TorchDynamoException

    workload, device = entry.workload, entry.workload.device
    with join(device) as world, explain_out_of_memory(workload.micro_batch_size):
        batches = workload.steps(warmup + steps, world.rank, world.size)
        ready = contender(entry.contender, workload, world)
        try:
            times = [seconds(ready(step), device) for step in batches]
        except TorchDynamoException as error:
            raise TrainingError(f"torch.compile failed: {str(error).strip().splitlines()[0]}") from None
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_resident_bytes()
    keep_freed_memory()
    return Timings(times[warmup:], peak, matmul_ceiling(workload))
