"""Instructions that stay within one thread's registers. Those that a GPU approximates are computed in full."""

from collections.abc import Callable

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.program import Vector
from paribus.bench.compile.emulator.threads import TYPES, Lanes, Threads, bf16_to_f32, f32_to_bf16

_INTEGER = r"[su](?:16|32|64)"
_BITS = r"b(?:16|32|64)"

_FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,  # towards zero
    "ex2": np.exp2,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
    "lg2": np.log2,
    "mad": lambda a, b, c: a * b + c,
    "max": np.fmax,  # these two ignore a NaN
    "min": np.fmin,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rcp": np.reciprocal,
    "rem": np.fmod,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
_COMPARISONS: dict[str, Callable[..., Lanes]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),  # false for a NaN
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


@instruction(rf"(abs|add|div|max|min|neg|rem|sub)\.({_INTEGER})")
@instruction(r"(abs|max|min|neg)(?:\.ftz)?\.(f32)")
@instruction(rf"(mad|mul)\.lo\.({_INTEGER})")
@instruction(rf"(and|not|or|xor)\.({_BITS}|pred)")
@instruction(r"(add|sub|mul|fma(?=\.rn))(?:\.rn)?(?:\.ftz)?\.(f16|f32)")
@instruction(r"(div|ex2|lg2|rcp|rsqrt|sqrt)\.approx(?:\.ftz)?\.(f32)")
@instruction(r"(div|rcp|sqrt)\.(?:full|rn)(?:\.ftz)?\.(f32)")
def elementwise(machine: Threads, name: str, kind: str, target: str, *sources: str) -> None:
    machine.write(target, _FUNCTIONS[name](*(machine.read(source, kind) for source in sources)))


@instruction(r"(add|sub|mul|fma(?=\.rn))(?:\.rn)?\.f16x2")
def elementwise_pairs(machine: Threads, name: str, target: str, *sources: str) -> None:
    pairs = _FUNCTIONS[name](*(machine.read_vector(source, "b32").view(np.float16) for source in sources))
    machine.write(target, pairs.view(np.uint32)[:, 0])


@instruction(r"mul\.hi\.([su])32")
def multiply_high(machine: Threads, sign: str, target: str, a: str, b: str) -> None:
    product = machine.read(a, f"{sign}32").astype(TYPES[f"{sign}64"]) * machine.read(b, f"{sign}32")
    machine.write(target, product >> 32)


@instruction(r"m(?:ul|ad)\.wide\.([su])(16|32)")
def multiply_wide(machine: Threads, sign: str, bits: str, target: str, a: str, b: str, addend: str = "0") -> None:
    narrow, wide = sign + bits, f"{sign}{2 * int(bits)}"
    product = machine.read(a, narrow).astype(TYPES[wide]) * machine.read(b, narrow)
    machine.write(target, product + machine.read(addend, wide))


@instruction(rf"sh([lr])\.({_INTEGER}|{_BITS})")
def shift(machine: Threads, direction: str, kind: str, target: str, source: str, amount: str) -> None:
    values = machine.read(source, kind)
    amounts = np.minimum(machine.read(amount, "u32"), 8 * values.itemsize).astype(values.dtype)
    machine.write(target, values << amounts if direction == "l" else values >> amounts)


@instruction(r"shf\.([lr])\.wrap\.b32")
def funnel_shift(machine: Threads, direction: str, target: str, low: str, high: str, amount: str) -> None:
    pair, amounts = machine.read_vector([low, high], "b32").view(np.uint64)[:, 0], machine.read(amount, "u32") & 31
    machine.write(target, pair << amounts >> 32 if direction == "l" else pair >> amounts)


@instruction(r"bfi\.(b32|b64)")
def insert_bits(machine: Threads, kind: str, target: str, source: str, base: str, position: str, length: str) -> None:
    start, count = ((machine.read(each, "u32") & 255).astype(TYPES[kind]) for each in (position, length))
    field = ~(~np.zeros_like(start) << count) << start
    machine.write(target, machine.read(base, kind) & ~field | machine.read(source, kind) << start & field)


@instruction(r"bfe\.([su]32)")
def extract_bits(machine: Threads, kind: str, target: str, source: str, position: str, length: str) -> None:
    start, count = machine.read(position, kind), machine.read(length, kind)
    assert (start + count <= 32)[machine.active].all()
    machine.write(target, machine.read(source, kind) << (32 - start - count) >> (32 - count))


@instruction(r"prmt\.b32")
def permute_bytes(machine: Threads, target: str, a: str, b: str, selector: str) -> None:
    """A nibble of 8 or more fills its byte with the sign of the one that it picks."""
    nibbles = machine.read(selector, "u32")[:, None] >> np.array([0, 4, 8, 12]) & 15
    picked = np.take_along_axis(machine.read_vector([a, b], "b32").view(np.int8), nibbles & 7, axis=1)
    machine.write(target, np.where(nibbles < 8, picked, picked >> 7).view(np.uint32)[:, 0])


@instruction(rf"setp\.(eq|ne|lt|le|gt|ge|nan)(u)?(?:\.ftz)?\.({_INTEGER}|{_BITS}|f32)")
def compare(machine: Threads, name: str, or_nan: str | None, kind: str, target: str, a: str, b: str) -> None:
    pair = machine.read(a, kind), machine.read(b, kind)
    holds = _COMPARISONS[name](*pair)
    machine.write(target, holds | _COMPARISONS["nan"](*pair) if or_nan else holds)


@instruction(rf"selp\.({_INTEGER}|{_BITS}|f32)")
def select(machine: Threads, kind: str, target: str, a: str, b: str, condition: str) -> None:
    machine.write(target, np.where(machine.read(condition, "pred"), machine.read(a, kind), machine.read(b, kind)))


@instruction(r"cvta\.(?:to\.)?(?:global|shared)\.(u64)")  # an address is the same in every space
@instruction(rf"mov\.({_INTEGER}|{_BITS}|f32|pred)")
def move(machine: Threads, kind: str, target: Vector, source: Vector) -> None:
    """A list on either side packs or unpacks, lowest bits first."""
    if isinstance(source, list):
        parts = machine.read_vector(source, f"b{int(kind[1:]) // len(source)}")
        machine.write_vector(target, parts.view(TYPES[kind]))
    elif isinstance(target, list):
        machine.write_vector(target, machine.read_vector(source, kind).view(TYPES[f"b{int(kind[1:]) // len(target)}"]))
    else:
        machine.write(target, machine.read(source, kind))


@instruction(rf"cvt\.({_INTEGER})\.({_INTEGER}|[su]8)")
@instruction(rf"cvt\.rn\.(f32)\.({_INTEGER})")
@instruction(r"cvt\.rn\.(f16)\.(f32)")
@instruction(r"cvt(?:\.ftz)?\.(f32)\.(f16)")
def convert(machine: Threads, to: str, kind: str, target: str, source: str) -> None:
    machine.write(target, machine.read(source, kind).astype(TYPES[to]))


@instruction(r"cvt\.f32\.bf16")
def widen_bf16(machine: Threads, target: str, source: str) -> None:
    machine.write(target, bf16_to_f32(machine.read(source, "b16")))


@instruction(r"cvt\.rn\.bf16\.f32")
def round_to_bf16(machine: Threads, target: str, source: str) -> None:
    machine.write(target, f32_to_bf16(machine.read(source, "f32")))


@instruction(r"cvt\.rn\.(bf16|f16)x2\.f32")
def round_pair(machine: Threads, to: str, target: str, high: str, low: str) -> None:
    pair = machine.read_vector([low, high], "f32")
    machine.write(target, (f32_to_bf16(pair) if to == "bf16" else pair.astype(np.float16)).view(np.uint32)[:, 0])
