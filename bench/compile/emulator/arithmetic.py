"""Instructions that stay within one thread's registers. Those that a GPU approximates are computed in full."""

import numpy as np

from paribus.bench.compile.emulator.opcodes import instruction
from paribus.bench.compile.emulator.threads import TYPES, bf16_to_f32, f32_to_bf16

_INTEGER = r"[su](?:16|32|64)"
_BITS = r"b(?:16|32|64)"

_FUNCTIONS = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "div": np.divide,
    "ex2": np.exp2,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(np.float32),
    "mad": lambda a, b, c: a * b + c,
    "max": np.fmax,  # these two ignore a NaN
    "min": np.fmin,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),  # false for a NaN
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@instruction(rf"(abs|add|max|min|neg|sub)\.({_INTEGER}|f32)")
@instruction(rf"(mad|mul)\.lo\.({_INTEGER})")
@instruction(rf"(and|not|or|xor)\.({_BITS}|pred)")
@instruction(r"(mul|fma(?=\.rn))(?:\.rn)?(?:\.ftz)?\.(f32)")
@instruction(r"(ex2|rsqrt|sqrt)\.approx(?:\.ftz)?\.(f32)")
@instruction(r"(div)\.full\.(f32)")
def elementwise(machine, name, kind, target, *sources):
    machine.write(target, _FUNCTIONS[name](*(machine.read(source, kind) for source in sources)))


@instruction(r"m(?:ul|ad)\.wide\.([su])(16|32)")
def multiply_wide(machine, sign, bits, target, a, b, addend="0"):
    narrow, wide = sign + bits, f"{sign}{2 * int(bits)}"
    product = machine.read(a, narrow).astype(TYPES[wide]) * machine.read(b, narrow)
    machine.write(target, product + machine.read(addend, wide))


@instruction(rf"sh([lr])\.({_INTEGER}|{_BITS})")
def shift(machine, direction, kind, target, source, amount):
    values = machine.read(source, kind)
    amounts = np.minimum(machine.read(amount, "u32"), 8 * values.itemsize).astype(values.dtype)
    machine.write(target, values << amounts if direction == "l" else values >> amounts)


@instruction(r"bfe\.([su]32)")
def extract_bits(machine, kind, target, source, position, length):
    position, length = machine.read(position, kind), machine.read(length, kind)
    assert (position + length <= 32).all()
    machine.write(target, machine.read(source, kind) << (32 - position - length) >> (32 - length))


@instruction(r"prmt\.b32")
def permute_bytes(machine, target, a, b, selector):
    nibbles = machine.read(selector, "u32")[:, None] >> np.array([0, 4, 8, 12]) & 15
    assert (nibbles < 8).all()  # the others copy a sign
    picked = np.take_along_axis(machine.read_vector([a, b], "b32").view(np.uint8), nibbles, axis=1)
    machine.write(target, picked.view(np.uint32)[:, 0])


@instruction(rf"setp\.(eq|ne|lt|le|gt|ge)\.({_INTEGER}|{_BITS}|f32)")
def compare(machine, name, kind, target, a, b):
    machine.write(target, _COMPARISONS[name](machine.read(a, kind), machine.read(b, kind)))


@instruction(rf"selp\.({_INTEGER}|{_BITS}|f32)")
def select(machine, kind, target, a, b, condition):
    machine.write(target, np.where(machine.read(condition, "pred"), machine.read(a, kind), machine.read(b, kind)))


@instruction(rf"mov\.({_INTEGER}|{_BITS}|f32|pred)")
def move(machine, kind, target, source):
    """A list on either side packs or unpacks, lowest bits first."""
    if isinstance(source, list):
        parts = machine.read_vector(source, f"b{int(kind[1:]) // len(source)}")
        machine.write(target, parts.view(TYPES[kind])[:, 0])
    elif isinstance(target, list):
        machine.write_vector(target, machine.read_vector(source, kind).view(TYPES[f"b{int(kind[1:]) // len(target)}"]))
    else:
        machine.write(target, machine.read(source, kind))


@instruction(rf"cvt\.({_INTEGER})\.({_INTEGER})")
@instruction(rf"cvt\.rn\.(f32)\.({_INTEGER})")
@instruction(r"cvt\.rn\.(f16)\.(f32)")
@instruction(r"cvt\.(f32)\.(f16)")
def convert(machine, to, kind, target, source):
    machine.write(target, machine.read(source, kind).astype(TYPES[to]))


@instruction(r"cvt\.f32\.bf16")
def widen_bf16(machine, target, source):
    machine.write(target, bf16_to_f32(machine.read(source, "b16")))


@instruction(r"cvt\.rn\.bf16\.f32")
def round_to_bf16(machine, target, source):
    machine.write(target, f32_to_bf16(machine.read(source, "f32")))


@instruction(r"cvt\.rn\.(bf16|f16)x2\.f32")
def round_pair(machine, to, target, high, low):
    pair = machine.read_vector([low, high], "f32")
    machine.write(target, (f32_to_bf16(pair) if to == "bf16" else pair.astype(np.float16)).view(np.uint32)[:, 0])
