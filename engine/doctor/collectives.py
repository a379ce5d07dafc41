"""Start local ranks under torchrun, and have them check and time a sum. Run as a module, this file is one such rank."""

import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from paribus.engine.device import hardware
from paribus.engine.device.world import leave, pick_device

TIMEOUT_S = 120
# On a GPU about BERT-Base's word table, since a small buffer would measure latency.
_VALUES = {"cuda": 24 << 20, "cpu": 1 << 20}
_SAMPLE_S = 0.1


class CollectivesFailed(RuntimeError):
    pass


def all_reduce_speed(device_type: str, ranks: int) -> float | None:
    """The bytes of a buffer that the ranks sum in a second. None for one rank, which sends nothing."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *address]
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "speed")  # not stdout, where NCCL logs
        _launch([*torchrun, "-m", __name__, device_type, str(answer)])
        return float(answer.read_text()) if ranks > 1 else None


def _launch(command: list[str]) -> None:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            errors = launcher.communicate(timeout=TIMEOUT_S)[1]
        except subprocess.TimeoutExpired:
            launcher.terminate()  # not kill, which would leave the ranks behind
            launcher.communicate()
            raise CollectivesFailed(f"no answer in {TIMEOUT_S} seconds") from None
    if launcher.returncode:
        lines = (line.strip()[:300] for line in errors.splitlines() if "Error" in line)
        raise CollectivesFailed(next(lines, "torchrun failed"))


def _sum_as_a_rank(device_type: str, answer: Path) -> None:
    device = pick_device(device_type)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    ranks, values = dist.get_world_size(), torch.full([_VALUES[device.type]], dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values)
    if not (values == ranks * (ranks + 1) // 2).all():
        raise ArithmeticError("the sum over the ranks is wrong")
    if ranks > 1:
        seconds = _seconds_to_sum(values.zero_())
        if dist.get_rank() == 0:
            answer.write_text(str(values.nbytes / seconds))
    leave(device)


def _seconds_to_sum(values: torch.Tensor) -> float:
    def sample(sums: int) -> float:
        own = hardware.seconds(lambda: [dist.all_reduce(values) for _ in range(sums)], values.device)
        slowest = values.new_tensor(own)  # every rank goes by it, so that all make equally many sums
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return float(slowest)

    sums = 1
    while sample(sums) < _SAMPLE_S:  # this is also the warm-up
        sums *= 2
    return statistics.median(sample(sums) for _ in range(5)) / sums


if __name__ == "__main__":
    _sum_as_a_rank(sys.argv[1], Path(sys.argv[2]))
