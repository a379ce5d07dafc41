"""The registers of many threads. Each register is one array, with an element for each thread."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paribus.bench.compile.emulator.program import Fault, Vector

WARP = 32

Lanes = NDArray[Any]  # its first axis runs over threads

TYPES: dict[str, np.dtype[Any]] = {"pred": np.dtype(bool), "f16": np.dtype("f2"), "f32": np.dtype("f4")}
TYPES |= {"f16x2": np.dtype("u4")}
TYPES |= {f"{kind}{8 * size}": np.dtype(f"{code}{size}") for kind, code in ("bu", "uu", "si") for size in (1, 2, 4, 8)}


def _resize(values: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """The same bits as another type: cut short, or extended as their own signedness says."""
    if dtype.itemsize != values.itemsize:
        signed = "i" if values.dtype.kind == "i" else "u"
        values = values.view(f"{signed}{values.itemsize}").astype(f"u{dtype.itemsize}")
    return values.view(dtype)


def bf16_to_f32(bits: Lanes) -> Lanes:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def f32_to_bf16(values: Lanes) -> Lanes:
    bits = values.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FFF, nearest_even).astype(np.uint16)


class Threads:
    def __init__(self, register_types: dict[str, str], blocks: NDArray[Any], grid: tuple[int, ...], warps: int) -> None:
        """`blocks` holds the (x, y, z) of each block that runs."""
        self.count = len(blocks) * warps * WARP
        self.block, thread = np.divmod(np.arange(self.count), warps * WARP)
        self.active: Lanes = np.ones(self.count, bool)  # those that execute the current instruction
        self.all_active = True  # leaving aside those that have returned
        self._types = register_types
        self._values: dict[str, Lanes] = {
            "%tid.x": thread.astype(np.uint32),
            "%laneid": (thread % WARP).astype(np.uint32),
        }
        self._values["%ntid.x"] = np.full(self.count, warps * WARP, np.uint32)
        for axis, ids, extent in zip("xyz", np.array(blocks, np.uint32).T, grid, strict=True):
            self._values[f"%ctaid.{axis}"] = ids[self.block]
            self._values[f"%nctaid.{axis}"] = np.full(self.count, extent, np.uint32)

    def _type(self, register: str) -> np.dtype[Any]:
        if register not in self._types:
            raise Fault(f"unknown register or variable {register}")
        return TYPES[self._types[register]]

    def _initial(self, operand: str) -> Lanes:
        if operand.startswith(("0f", "0F")):
            return np.full(self.count, int(operand[2:], 16), np.uint32)
        if operand[0] in "-0123456789":
            return np.full(self.count, int(operand.rstrip("U"), 0) % 2**64, np.uint64)
        return _resize(np.full(self.count, -1), self._type(operand))  # never written: NaN as any float

    def read(self, operand: str, kind: str) -> Lanes:
        if operand not in self._values:
            self._values[operand] = self._initial(operand)
        values = self._values[operand]
        return values.astype(bool, copy=False) if kind == "pred" else _resize(values, TYPES[kind])

    def read_vector(self, operands: Vector, kind: str) -> Lanes:
        """`[threads, len(operands)]`."""
        return np.stack([self.read(operand, kind) for operand in _as_list(operands)], axis=1)

    def write(self, register: str, values: Lanes) -> None:
        values = _resize(values, self._type(register))
        if not self.all_active:
            values = np.where(self.active, values, self.read(register, self._types[register]))
        self._values[register] = values

    def write_vector(self, registers: Vector, values: Lanes) -> None:
        for register, column in zip(_as_list(registers), np.ascontiguousarray(values.T), strict=True):
            if register != "_":
                self.write(register, column)


def _as_list(operands: Vector) -> list[str]:
    return operands if isinstance(operands, list) else [operands]
