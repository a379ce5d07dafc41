"""Loads and stores."""

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.program import Address, Vector
from paribus.bench.compile.emulator.scheduling import Machine
from paribus.bench.compile.emulator.threads import TYPES, Lanes

_ELEMENT = r"([bsu](?:8|16|32|64)|f32)"


def addresses_of(machine: Machine, space: str, address: Address, threads: Lanes) -> Lanes:
    return machine.read(address.base, "s64" if space == "global" else "s32")[threads].astype(np.int64) + address.offset


def load_bytes(machine: Machine, space: str, address: Address, size: int, active: Lanes) -> Lanes:
    """`[threads, size]`, with zeros for those that are not `active`."""
    threads = np.flatnonzero(active)
    if len(threads) == machine.count:
        return machine.spaces[space].load(threads, addresses_of(machine, space, address, threads), size)
    data = np.zeros((machine.count, size), np.uint8)
    if len(threads):
        data[threads] = machine.spaces[space].load(threads, addresses_of(machine, space, address, threads), size)
    return data


def _store_bytes(machine: Machine, space: str, address: Address, data: Lanes) -> None:
    threads = np.flatnonzero(machine.active)
    machine.spaces[space].store(threads, addresses_of(machine, space, address, threads), data.take(threads, axis=0))


@instruction(rf"ld(?:\.volatile)?\.(param|global|shared)(?:\.(?:ca|cg|cs|nc))*(?:\.v([24]))?\.{_ELEMENT}")
def load(machine: Machine, space: str, count: str | None, kind: str, targets: Vector, address: Address) -> None:
    data = load_bytes(machine, space, address, int(count or 1) * TYPES[kind].itemsize, machine.active)
    machine.write_vector(targets, data.view(TYPES[kind]))


@instruction(rf"st(?:\.volatile)?\.(global|shared)(?:\.c[gs])?(?:\.v[24])?\.{_ELEMENT}")
def store(machine: Machine, space: str, kind: str, address: Address, sources: Vector) -> None:
    _store_bytes(machine, space, address, machine.read_vector(sources, kind).view(np.uint8))


@instruction(r"cp\.async\.c[ag]\.shared\.global")
def copy(machine: Machine, target: Address, source: Address, size: str, source_size: str) -> None:
    """The copy lands at once. A `source_size` of 0 reads nothing and writes zeros."""
    width, source_sizes = int(size, 0), machine.read(source_size, "u32")
    assert np.isin(source_sizes[machine.active], [0, width]).all()
    data = load_bytes(machine, "global", source, width, machine.active & (source_sizes != 0))
    _store_bytes(machine, "shared", target, data)


@instruction(r"cp\.async\.(?:commit|wait)_group")
def wait_for_copies(machine: Machine, *_: str) -> None:
    """They have all landed."""
