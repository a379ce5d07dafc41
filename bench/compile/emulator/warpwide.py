"""Instructions that a whole warp executes together: shuffles and tensor-core operations."""

from functools import cache

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.program import Fault
from paribus.bench.compile.emulator.threads import WARP, bf16_to_f32
from paribus.bench.compile.emulator.transfers import load_bytes


def _require_whole_warps(machine):
    active = machine.active.reshape(-1, WARP)
    if (active != active[:, :1]).any():
        raise Fault("only part of a warp reached an instruction that needs all of it")


@instruction(r"bar\.warp\.sync")
def synchronize_warp(machine, members):
    _require_whole_warps(machine)


@instruction(r"shfl\.sync\.(bfly|idx)\.b32")
def shuffle(machine, mode, target, source, lane, clamp, members):
    _require_whole_warps(machine)
    assert (int(clamp, 0), int(members, 0) % 2**32) == (WARP - 1, 2**32 - 1)
    thread, lane = np.arange(machine.count), machine.read(lane, "u32") % WARP
    partner = thread ^ lane if mode == "bfly" else thread // WARP * WARP + lane
    machine.write(target, machine.read(source, "b32")[partner])


@instruction(r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16")
def load_matrices(machine, count, transposed, targets, address):
    """Eight lanes give the addresses of a matrix's rows, and each lane gets two neighbouring elements of it."""
    _require_whole_warps(machine)
    count = int(count)
    rows = load_bytes(machine, "shared", address, 16, machine.active & (np.arange(machine.count) % WARP < 8 * count))
    matrices = rows.view(np.uint16).reshape(-1, 4, 8, 8)[:, :count]
    pairs = np.ascontiguousarray(matrices.swapaxes(2, 3) if transposed else matrices).view(np.uint32)
    machine.write_vector(targets, pairs.reshape(-1, count, WARP).swapaxes(1, 2).reshape(-1, count))


def _volta_place(operand, layout, lane, i):
    """Each four lanes of the lower half-warp, with the four that lie 16 above, compute a product of their own."""
    product, within, half = lane // 4 % 4, lane % 4, lane // 16 * 4
    if operand == "c":
        return product, half + (lane & 1) + (i & 2), (i & 4) + (lane & 2) + (i & 1)
    line, element = (within, i) if layout == "row" else (i, within)
    return (product, half + line, element) if operand == "a" else (product, line, half + element)


def _turing_place(operand, layout, lane, i):
    """The warp computes one product. A and C are laid out alike, in blocks of 8 × 8."""
    group, pair = lane // 4, lane % 4 * 2 + (i & 1)
    if operand == "b":
        return 0, pair + (i >> 1) * 8, group
    return 0, group + (i >> 1 & 1) * 8, pair + (i >> 2) * 8


@cache
def _fragment(place, operand, layout, elements):
    """The shape of the matrices that a warp holds, where each lane's elements lie in them, and the inverse of that."""
    coordinates = np.broadcast_arrays(*place(operand, layout, np.arange(WARP)[:, None], np.arange(elements)))
    shape = tuple(axis.max() + 1 for axis in coordinates)
    places = np.ravel_multi_index(coordinates, shape).ravel()
    assert sorted(places) == list(range(np.prod(shape)))
    return shape, places, np.argsort(places)


@instruction(r"mma\.sync\.aligned\.(m8n8k4)\.(row|col)\.(row|col)\.f32\.(f16)\.f16\.f32")
@instruction(r"mma\.sync\.aligned\.(m16n8k8|m16n8k16)\.(row)\.(col)\.f32\.(f16|bf16)\.\4\.f32")
def multiply_matrices(machine, shape, a_layout, b_layout, kind, targets, a, b, c):
    _require_whole_warps(machine)
    place = _volta_place if shape == "m8n8k4" else _turing_place

    def assemble(operand, layout, registers):
        bits = machine.read_vector(registers, "b32").view(np.uint16)
        dimensions, _, order = _fragment(place, operand, layout, bits.shape[1])
        bits = bits.reshape(-1, len(order)).take(order, axis=1).reshape(-1, *dimensions)
        return bf16_to_f32(bits) if kind == "bf16" else bits.view(np.float16).astype(np.float32)

    _, places, _ = _fragment(place, "c", None, len(c))
    products = (assemble("a", a_layout, a) @ assemble("b", b_layout, b)).reshape(-1, len(places))
    machine.write_vector(targets, products.take(places, axis=1).reshape(-1, len(c)) + machine.read_vector(c, "f32"))
