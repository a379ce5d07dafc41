"""Start local ranks under torchrun, and have them sum a tensor. Run as a module, this file is one such rank."""

import socket
import subprocess
import sys

import torch
import torch.distributed as dist

from paribus.engine.train.world import pick_device

TIMEOUT_S = 120


def collectives_problem(ranks: int) -> str | None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *address, "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            errors = launcher.communicate(timeout=TIMEOUT_S)[1]
        except subprocess.TimeoutExpired:
            launcher.terminate()  # not kill, which would leave the ranks behind
            launcher.communicate()
            return f"no answer in {TIMEOUT_S} seconds"
    if launcher.returncode == 0:
        return None
    return next((line.strip() for line in errors.splitlines() if "Error" in line), "torchrun failed")[:300]


def _sum_as_a_rank() -> None:
    device = pick_device("auto")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    ranks, values = dist.get_world_size(), torch.full([1 << 22], dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values)
    if not (values == ranks * (ranks + 1) // 2).all():
        raise ArithmeticError("the sum over the ranks is wrong")
    dist.destroy_process_group()


if __name__ == "__main__":
    _sum_as_a_rank()
