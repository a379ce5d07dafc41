"""A device's GEMM peak and memory bandwidth, as measured on it. The JSON results call them ceilings."""

import statistics
from collections.abc import Callable

import torch

from paribus.bench.harness.workload import Workload
from paribus.engine.device.hardware import seconds
from paribus.kernels.dispatch.select import load_backend

BEYOND_CACHES = 1 << 27  # bytes


def matmul_ceiling(workload: Workload, samples: int) -> float:
    """FLOP/s of the feed-forward layer's GEMM on a full micro-batch, by the faster of torch's way and ours."""
    shape, device, dtype, settings = workload.shape, workload.device, workload.dtype, workload.settings
    rows = workload.micro_batch_size * settings.train.seq_len
    x, weight = (torch.randn(count, shape.hidden, device=device).to(dtype) for count in (rows, shape.intermediate))
    out, ops = x.new_empty(rows, shape.intermediate), load_backend("auto", device, dtype)
    repeats = _repeats(device)

    def rate(gemm: Callable[[], object]) -> float:
        times = [seconds(lambda: [gemm() is None for _ in range(repeats)], device) for _ in range(5 + samples)]
        return 2 * rows * shape.hidden * shape.intermediate * repeats / statistics.median(times[5:])

    return max(rate(lambda: torch.mm(x, weight.T, out=out)), rate(lambda: ops.linear(x, weight)))


def memory_ceiling(device: torch.device) -> float:
    """Bytes a second, read and written together, in a copy that no cache holds."""
    source, target = torch.ones((2, BEYOND_CACHES // 4), device=device)
    repeats = _repeats(device)
    times = [seconds(lambda: [torch.neg(source, out=target) for _ in range(repeats)], device) for _ in range(7)]
    return 2 * BEYOND_CACHES * repeats / statistics.median(times)


def _repeats(device: torch.device) -> int:
    return 20 if device.type == "cuda" else 1  # one op on a GPU is shorter than the wait for it
