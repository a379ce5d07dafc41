"""The spaces of memory, with the checks that a GPU does not make. Data travels as `[accesses, size]` bytes."""

import numpy as np
import torch

from paribus.bench.compile.emulator.program import Fault
from paribus.bench.compile.emulator.threads import WARP, Lanes

_SPACING = 1 << 44  # between tensors, so that no stray offset from one lands in another


def _check_alignment(addresses: Lanes, size: int) -> None:
    if (addresses % size).any():
        raise Fault(f"misaligned access of {size} bytes")


def _rows(memory: Lanes, size: int) -> Lanes:
    return memory[: len(memory) // size * size].reshape(-1, size)


class ParameterMemory:
    def __init__(self, data: bytes) -> None:
        self._bytes = np.frombuffer(data, np.uint8)

    def load(self, threads: Lanes, addresses: Lanes, size: int) -> Lanes:
        _check_alignment(addresses, size)
        return _rows(self._bytes, size).take(addresses // size, axis=0)

    def store(self, threads: Lanes, addresses: Lanes, data: Lanes) -> None:
        raise Fault("parameters are read-only")


class GlobalMemory:
    """The tensors of one launch. A `meta` tensor has bounds like any other, reads as zeros and forgets writes."""

    def __init__(self) -> None:
        self._tensors: list[torch.Tensor] = []
        self.farthest = 0  # the highest index of any element that was touched

    def map(self, tensor: torch.Tensor) -> int:
        """The tensor's address. It is aligned as its real one is, up to the 16 bytes that the compiler may assume."""
        assert tensor.is_contiguous()
        self._tensors.append(tensor.detach())
        return len(self._tensors) * _SPACING + tensor.data_ptr() % 16

    def _resolve(self, addresses: Lanes, size: int) -> tuple[Lanes, Lanes]:
        _check_alignment(addresses, size)
        number = (int(addresses[0]) + _SPACING // 2) // _SPACING
        if not 1 <= number <= len(self._tensors):
            raise Fault(f"out of bounds: {int(addresses[0]):#x} is near no tensor")
        tensor = self._tensors[number - 1]
        offsets = addresses - (number * _SPACING + tensor.data_ptr() % 16)
        low, high = int(offsets.min()), int(offsets.max()) + size
        if low < 0 or high > tensor.nbytes:
            raise Fault(f"out of bounds: bytes {low} to {high} of tensor {number}, which has {tensor.nbytes}")
        self.farthest = max(self.farthest, high // tensor.itemsize - 1)
        if tensor.is_meta:
            return np.zeros((1, size), np.uint8), np.zeros_like(offsets)
        return _rows(tensor.view(-1).view(torch.uint8).numpy()[low:], size), (offsets - low) // size

    def load(self, threads: Lanes, addresses: Lanes, size: int) -> Lanes:
        rows, index = self._resolve(addresses, size)
        return rows.take(index, axis=0)

    def store(self, threads: Lanes, addresses: Lanes, data: Lanes) -> None:
        rows, index = self._resolve(addresses, data.shape[1])
        rows[index] = data


class SharedMemory:
    """The shared memory of several blocks.

    All warps advance together here, which would hide a missing barrier. So each byte remembers, one bit a warp, who
    has read and written it since the last barrier, and an access whose result depends on the order of warps faults.
    """

    def __init__(self, blocks: int, warps: int, size: int) -> None:
        self._warps, self._size, self._stride = warps, size, -(-size // 16) * 16
        self._bytes = np.full(blocks * self._stride, 0xFF, np.uint8)  # NaN as any float
        self._readers, self._writers = np.zeros((2, blocks * self._stride), np.uint8 if warps <= 8 else np.uint32)

    def barrier(self, blocks: Lanes) -> None:
        for marks in (self._readers, self._writers):
            marks.reshape(len(blocks), self._stride)[blocks] = 0

    def _resolve(self, threads: Lanes, addresses: Lanes, size: int) -> tuple[Lanes, Lanes]:
        _check_alignment(addresses, size)
        if addresses.min() < 0 or addresses.max() + size > self._size:
            raise Fault(f"out of bounds: bytes {addresses.min()} to {addresses.max() + size} of {self._size} shared")
        block, warp = np.divmod(threads // WARP, self._warps)
        return (block * self._stride + addresses) // size, (1 << warp).astype(self._readers.dtype)[:, None]

    def _mark(self, marks: Lanes, index: Lanes, own: Lanes, size: int) -> None:
        rows = _rows(marks, size)
        whole = rows.view(f"V{rows.itemsize * size}")[:, 0]  # numpy scatters single items far faster than rows
        for bit in (1 << warp for warp in range(self._warps)):  # one at a time, since they may share addresses
            mine = index[own[:, 0] == bit]
            whole[mine] = (rows.take(mine, axis=0) | bit).view(whole.dtype)[:, 0]

    def load(self, threads: Lanes, addresses: Lanes, size: int) -> Lanes:
        index, own = self._resolve(threads, addresses, size)
        writers = _rows(self._writers, size).take(index, axis=0)
        if writers.any() and ((writers != 0) & (writers & own == 0)).any():
            raise Fault("race: reading what another warp wrote since the last barrier")
        self._mark(self._readers, index, own, size)
        return _rows(self._bytes, size).take(index, axis=0)

    def store(self, threads: Lanes, addresses: Lanes, data: Lanes) -> None:
        size = data.shape[1]
        index, own = self._resolve(threads, addresses, size)
        rows = _rows(self._bytes, size)
        users = _rows(self._readers, size).take(index, axis=0) | _rows(self._writers, size).take(index, axis=0)
        if users.any() and ((users & ~own != 0) & (rows.take(index, axis=0) != data)).any():
            raise Fault("race: changing what another warp used since the last barrier")
        rows[index] = data
        if (rows.take(index, axis=0) != data).any():
            raise Fault("race: threads write different values to one address")
        self._mark(self._writers, index, own, size)
