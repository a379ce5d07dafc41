"""The points that `scaling` measures."""

import torch

from paribus.bench.harness.contenders import OURS
from paribus.bench.harness.worker import Entrant
from paribus.bench.harness.workload import Workload
from paribus.engine.device.hardware import total_memory
from paribus.engine.device.memory import USABLE_SHARE


def most_ranks(workload: Workload, beside_one: bool) -> int:
    """One to a GPU. On a CPU they share the threads and the memory, perhaps `beside_one` more process."""
    device = workload.device
    if device.type == "cuda":
        return torch.cuda.device_count()
    fit = int(USABLE_SHARE["cpu"] * total_memory(device) / workload.footprint(ranks=2)) - beside_one
    return max(min(torch.get_num_threads(), fit), 1)


def variations(workload: Workload, ranks: int) -> list[Entrant]:
    """The workload; other batches; shorter sequences with as many tokens; more ranks, each with the whole batch."""
    batch, length = workload.settings.train.batch_size, workload.settings.train.seq_len
    points = [(1, batch, length), *((1, size, length) for size in (batch // 4, batch // 2, 2 * batch))]
    points += [(1, parts * batch, length // parts) for parts in (2, 4)]
    counts = [2**power for power in range(1, ranks.bit_length())] + [ranks] * (ranks > 1)
    points += [(count, count * batch, length) for count in counts]

    entries = []
    for count, size, seq_len in dict.fromkeys(points):
        if size >= 1 and seq_len >= 3:
            micro_batch_size = workload.settings.runtime.micro_batch_size or size // count
            sizes = {"train.batch_size": size, "train.seq_len": seq_len, "runtime.micro_batch_size": micro_batch_size}
            entries.append(Entrant(OURS, workload.updated(sizes), count))
    return entries
