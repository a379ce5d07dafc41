"""Count the passes through shared memory that a Volta kernel's loop makes, from the addresses that it really uses."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from paribus.bench.compile.emulator.machine import execute
from paribus.bench.compile.emulator.program import Address
from paribus.bench.compile.emulator.scheduling import Machine
from paribus.bench.compile.emulator.threads import WARP, Lanes
from paribus.bench.compile.emulator.transfers import addresses_of

if TYPE_CHECKING:  # it imports Triton
    from paribus.bench.compile.offline import KernelLaunch

_BANKS, _WORD = 32, 4
_SHARED_ACCESS = re.compile(r"(?:ld|st)\S*\.shared(?:\.v(\d))?\.[a-z](\d+)")


class Traffic(NamedTuple):
    """Summed over the warps of a block."""

    wavefronts: int
    conflicts: int  # those of the wavefronts that a better layout would save
    mmas: int = 0


def access_traffic(threads: Lanes, addresses: Lanes, size: int) -> Traffic:
    """One access of `size` bytes by each of `threads`.

    A wavefront takes one word from each bank, for neighbouring lanes that ask for 128 bytes between them: a warp for 4
    bytes a lane, half of one for 8, and a quarter for 16. Lanes that ask for the same word share it.
    """
    words = max(size // _WORD, 1)
    first_words = addresses // _WORD  # accesses are aligned, so their later words collide just as these do
    groups, distinct = np.unique([threads // (WARP // words), first_words], axis=1)
    load = np.zeros((groups.max() + 1, _BANKS), int)
    np.add.at(load, (groups, distinct % _BANKS), 1)
    passes = load.max(axis=1)
    return Traffic(int(passes.sum()), int(passes.sum() - np.count_nonzero(passes)))


class _TurnOver(Exception):
    """It carries the turn's traffic out of the emulator."""


class _Meter:
    """A turn runs from a tensor-core instruction until a warp comes back to it."""

    def __init__(self) -> None:
        self._total = np.zeros(len(Traffic._fields), int)
        self._total_at: dict[tuple[int, int], Lanes] = {}

    def __call__(self, machine: Machine) -> None:
        _, _, opcode, operands, _ = machine.program.instructions[machine.address]
        if opcode.startswith("mma"):
            place = machine.address, int(machine.active.argmax())
            if place in self._total_at:
                raise _TurnOver(*(self._total - self._total_at[place]).tolist())
            self._total_at[place] = self._total.copy()
            self._total += Traffic(0, 0, mmas=int(machine.active.sum()) // WARP)
        elif access := _SHARED_ACCESS.fullmatch(opcode):
            [address] = (operand for operand in operands if isinstance(operand, Address))
            threads, size = np.flatnonzero(machine.active), int(access[1] or 1) * int(access[2]) // 8
            self._total += access_traffic(threads, addresses_of(machine, "shared", address, threads), size)


def _scratch(tensor: torch.Tensor) -> torch.Tensor:
    """Only integers decide addresses. Floats may be unwritten, and NaNs that differ would look like a race."""
    return torch.zeros_like(tensor) if tensor.is_floating_point() else tensor.clone()


def turn_traffic(launch: "KernelLaunch") -> Traffic:
    """The first whole turn of the first block that has one. The launch's tensors stay as they are."""
    kernel = launch.kernel
    arguments = [_scratch(each) if isinstance(each, torch.Tensor) else each for each in launch.arguments.values()]
    warps, shared = kernel.metadata.num_warps, kernel.metadata.shared
    for block in range(launch.grid[0]):
        try:
            execute(kernel.asm["ptx"], arguments, launch.grid, warps, shared, slice(block, block + 1), _Meter())
        except _TurnOver as turn:
            return Traffic(*turn.args)
    raise ValueError(f"{kernel.name} never goes round its loop. Launch it on CPU tensors, with a sequence of 512")
