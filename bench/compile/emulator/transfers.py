"""Loads and stores."""

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.threads import TYPES

_ELEMENT = r"([bsu](?:8|16|32|64)|f32)"


def _addresses(machine, space, address, threads):
    return machine.read(address.base, "s64" if space == "global" else "s32")[threads].astype(np.int64) + address.offset


def load_bytes(machine, space, address, size, active):
    """`[threads, size]`, with zeros for those that are not `active`."""
    threads = np.flatnonzero(active)
    if len(threads) == machine.count:
        return machine.memory[space].load(threads, _addresses(machine, space, address, threads), size)
    data = np.zeros((machine.count, size), np.uint8)
    if len(threads):
        data[threads] = machine.memory[space].load(threads, _addresses(machine, space, address, threads), size)
    return data


def _store_bytes(machine, space, address, data):
    threads = np.flatnonzero(machine.active)
    machine.memory[space].store(threads, _addresses(machine, space, address, threads), data.take(threads, axis=0))


@instruction(rf"ld\.param\.{_ELEMENT}")
def load_parameter(machine, kind, target, address):
    value = np.frombuffer(machine.parameters[address.base], TYPES[kind], count=1, offset=address.offset)
    machine.write(target, value.repeat(machine.count))


@instruction(rf"ld\.(global|shared)(?:\.v([24]))?\.{_ELEMENT}")
def load(machine, space, count, kind, targets, address):
    data = load_bytes(machine, space, address, int(count or 1) * TYPES[kind].itemsize, machine.active)
    machine.write_vector(targets, data.view(TYPES[kind]))


@instruction(rf"st\.(global|shared)(?:\.v[24])?\.{_ELEMENT}")
def store(machine, space, kind, address, sources):
    _store_bytes(machine, space, address, machine.read_vector(sources, kind).view(np.uint8))


@instruction(r"cp\.async\.c[ag]\.shared\.global")
def copy(machine, target, source, size, source_size):
    """The copy lands at once. A `source_size` of 0 reads nothing and writes zeros."""
    size, source_sizes = int(size, 0), machine.read(source_size, "u32")
    assert np.isin(source_sizes[machine.active], [0, size]).all()
    data = load_bytes(machine, "global", source, size, machine.active & (source_sizes != 0))
    _store_bytes(machine, "shared", target, data)


@instruction(r"cp\.async\.(?:commit|wait)_group")
def wait_for_copies(machine, *_):
    """They have all landed."""
