"""Run a kernel over a grid."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch

from paribus.bench.compile.emulator import arithmetic, transfers, warpwide  # noqa: F401 (they register opcodes)
from paribus.bench.compile.emulator.opcodes import decode
from paribus.bench.compile.emulator.program import Fault, Parameter, Program, parse
from paribus.bench.compile.emulator.scheduling import Machine, Watch
from paribus.bench.compile.emulator.spaces import GlobalMemory, ParameterMemory
from paribus.bench.compile.emulator.threads import TYPES, WARP

_THREADS_AT_ONCE = 8192
ALL_BLOCKS = slice(None)


@lru_cache(64)
def _load(ptx: str) -> Program:
    program = parse(ptx)
    for each in program.instructions:
        decode(each.opcode)  # refuse an unknown instruction even if no thread would reach it
    return program


def _struct(fields: Sequence[Any], size: int) -> bytes:
    """The fields end to end. A struct that the compiler would pad inside is refused."""
    data = b""
    for number, value in enumerate(fields):
        if not isinstance(value, np.generic):
            raise Fault(f"field {number} is {value!r}, which has no size. Pass a tensor or a numpy scalar")
        if len(data) % value.itemsize:
            raise Fault(f"field {number} would be misaligned, at byte {len(data)}. Put the wider fields first")
        data += value.tobytes()
    if len(data) + -len(data) % max((value.itemsize for value in fields), default=1) != size:
        raise Fault(f"the fields have {len(data)} bytes, and the kernel's struct has {size}")
    return data.ljust(size, b"\0")


def _lay_out(parameters: Sequence[Parameter], values: Sequence[Any]) -> bytes:
    if parameters and parameters[-1].kind == "struct":
        return _struct(values, parameters[-1].offset + parameters[-1].size)
    data, nulls = b"", [0] * (len(parameters) - len(values))  # newer Tritons add scratch pointers, null when unused
    for (offset, _, kind), value in zip(parameters, [*values, *nulls], strict=True):
        data = data.ljust(offset, b"\0") + np.array(value).astype(TYPES[kind]).tobytes()
    return data


def execute(
    ptx: str,
    arguments: Iterable[Any],
    grid: Sequence[int],
    warps: int,
    shared: int,
    blocks: slice = ALL_BLOCKS,
    watch: Watch | None = None,
) -> GlobalMemory:
    """Run a kernel on tensors and numbers, in place. `blocks` picks some of the grid.

    If the last parameter is a struct, `arguments` end with its fields, and all are tensors or numpy scalars. `shared`
    is the size of the `.extern` array of shared memory, if the PTX has one.
    """
    program, memory = _load(ptx), GlobalMemory()
    values = [np.uint64(memory.map(value)) if isinstance(value, torch.Tensor) else value for value in arguments]
    parameters = ParameterMemory(_lay_out(program.parameters, values))
    grid = (*grid, 1, 1)[:3]
    numbers, wave = range(prod(grid))[blocks], _THREADS_AT_ONCE // (warps * WARP)
    for first in range(0, len(numbers), wave):
        ids = np.transpose(np.unravel_index(numbers[first : first + wave], grid, order="F"))
        with np.errstate(all="ignore"):
            Machine(program, parameters, memory, ids, grid, warps, shared).run(watch)
    return memory
