import statistics
from collections.abc import Callable

import torch

from paribus.bench.workload import Workload
from paribus.engine.train.hardware import seconds
from paribus.kernels.select import load_backend


def matmul_ceiling(workload: Workload) -> float:
    """FLOP/s of the feed-forward layer's product on a full micro-batch, by the faster of torch's way and ours."""
    shape, device, dtype, settings = workload.shape, workload.device, workload.dtype, workload.settings
    rows = workload.micro_batch_size * settings.train.seq_len
    x, weight = (torch.randn(count, shape.hidden, device=device).to(dtype) for count in (rows, shape.intermediate))
    out, ops = x.new_empty(rows, shape.intermediate), load_backend("auto", device, dtype)
    repeats = 20 if device.type == "cuda" else 1  # one product on a GPU is shorter than the wait for it

    def rate(product: Callable[[], object]) -> float:
        times = [seconds(lambda: [product() is None for _ in range(repeats)], device) for _ in range(35)]
        return 2 * rows * shape.hidden * shape.intermediate * repeats / statistics.median(times[5:])

    return max(rate(lambda: torch.mm(x, weight.T, out=out)), rate(lambda: ops.linear(x, weight)))
