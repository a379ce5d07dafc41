"""Instructions that a whole warp executes together: shuffles and tensor-core operations."""

from collections.abc import Callable
from functools import cache

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.program import Address, Divergence, Fault, Vector
from paribus.bench.compile.emulator.scheduling import Machine
from paribus.bench.compile.emulator.threads import WARP, Lanes, bf16_to_f32
from paribus.bench.compile.emulator.transfers import load_bytes

_Place = tuple[Lanes | int, Lanes, Lanes]  # a product, a row and a column


def _require_whole_warps(machine: Machine, members: str = "-1") -> None:
    active = machine.active.reshape(-1, WARP)
    if (active != active[:, :1]).any():
        raise Divergence("only part of a warp reached an instruction that needs all of it")
    if (machine.read(members, "s32")[machine.active] != -1).any():
        raise Fault("a mask that names only part of a warp is unknown")


@instruction(r"bar\.warp\.sync")
def synchronize_warp(machine: Machine, members: str) -> None:
    _require_whole_warps(machine, members)


@instruction(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def shuffle(machine: Machine, mode: str, targets: Vector, source: str, step: str, limits: str, members: str) -> None:
    """`limits` divides the warp into segments. A lane whose partner is out of range keeps its own value."""
    _require_whole_warps(machine, members)
    lane, steps, packed = machine.read("%laneid", "s32"), machine.read(step, "s32") & 31, machine.read(limits, "s32")
    segment = packed >> 8 & 31
    first = lane & segment
    limit = first | packed & 31 & ~segment
    partner = {"up": lane - steps, "down": lane + steps, "bfly": lane ^ steps, "idx": first | steps & ~segment}[mode]
    in_range = partner >= limit if mode == "up" else partner <= limit
    values = machine.read(source, "b32")[np.arange(machine.count) + (partner - lane) * in_range]
    for target, result in zip([targets] if isinstance(targets, str) else targets, (values, in_range), strict=False):
        machine.write(target, result)


@instruction(r"vote\.sync\.(all|any)\.pred")
def vote(machine: Machine, mode: str, target: str, source: str, members: str) -> None:
    _require_whole_warps(machine, members)
    votes = machine.read(source, "pred").reshape(-1, WARP)
    machine.write(target, np.repeat(votes.all(axis=1) if mode == "all" else votes.any(axis=1), WARP))


@instruction(r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16")
def load_matrices(machine: Machine, number: str, transposed: str | None, targets: Vector, address: Address) -> None:
    """Eight lanes give the addresses of a matrix's rows, and each lane gets two neighbouring elements of it."""
    _require_whole_warps(machine)
    count = int(number)
    rows = load_bytes(machine, "shared", address, 16, machine.active & (np.arange(machine.count) % WARP < 8 * count))
    matrices = rows.view(np.uint16).reshape(-1, 4, 8, 8)[:, :count]
    pairs = np.ascontiguousarray(matrices.swapaxes(2, 3) if transposed else matrices).view(np.uint32)
    machine.write_vector(targets, pairs.reshape(-1, count, WARP).swapaxes(1, 2).reshape(-1, count))


def _volta_place(operand: str, layout: str, lane: Lanes, i: Lanes) -> _Place:
    """Each four lanes of the lower half-warp, with the four that lie 16 above, compute a product of their own."""
    product, within, half = lane // 4 % 4, lane % 4, lane // 16 * 4
    if operand == "c":
        return product, half + (lane & 1) + (i & 2), (i & 4) + (lane & 2) + (i & 1)
    line, element = (within, i) if layout == "row" else (i, within)
    return (product, half + line, element) if operand == "a" else (product, line, half + element)


def _turing_place(operand: str, layout: str, lane: Lanes, i: Lanes) -> _Place:
    """The warp computes one product. A and C are laid out alike, in blocks of 8 × 8."""
    group, pair = lane // 4, lane % 4 * 2 + (i & 1)
    if operand == "b":
        return 0, pair + (i >> 1) * 8, group
    return 0, group + (i >> 1 & 1) * 8, pair + (i >> 2) * 8


@cache
def _fragment(
    place: Callable[..., _Place], operand: str, layout: str, elements: int
) -> tuple[tuple[int, ...], Lanes, Lanes]:
    """The shape of the matrices that a warp holds, where each lane's elements lie in them, and the inverse of that."""
    coordinates = np.broadcast_arrays(*place(operand, layout, np.arange(WARP)[:, None], np.arange(elements)))
    shape = tuple(axis.max() + 1 for axis in coordinates)
    places = np.ravel_multi_index(coordinates, shape).ravel()
    assert sorted(places) == list(range(np.prod(shape)))
    return shape, places, np.argsort(places)


@instruction(r"mma\.sync\.aligned\.(m8n8k4)\.(row|col)\.(row|col)\.f32\.(f16)\.f16\.f32")
@instruction(r"mma\.sync\.aligned\.(m16n8k8|m16n8k16)\.(row)\.(col)\.f32\.(f16|bf16)\.\4\.f32")
def multiply_matrices(
    machine: Machine,
    shape: str,
    a_layout: str,
    b_layout: str,
    kind: str,
    targets: Vector,
    a: Vector,
    b: Vector,
    c: Vector,
) -> None:
    _require_whole_warps(machine)
    place = _volta_place if shape == "m8n8k4" else _turing_place

    def assemble(operand: str, layout: str, registers: Vector) -> Lanes:
        bits = machine.read_vector(registers, "b32").view(np.uint16)
        dimensions, _, order = _fragment(place, operand, layout, bits.shape[1])
        bits = bits.reshape(-1, len(order)).take(order, axis=1).reshape(-1, *dimensions)
        return bf16_to_f32(bits) if kind == "bf16" else bits.view(np.float16).astype(np.float32)

    _, places, _ = _fragment(place, "c", "row", len(c))
    products = (assemble("a", a_layout, a) @ assemble("b", b_layout, b)).reshape(-1, len(places))
    machine.write_vector(targets, products.take(places, axis=1).reshape(-1, len(c)) + machine.read_vector(c, "f32"))
