"""What a compiled kernel uses, read from its binary and its PTX."""

import re
from collections import Counter
from typing import Any, NamedTuple

from paribus.bench.compile.sass import inspect_cubin

_BARRIER = re.compile(r"\bbar(?:rier)?\.sync\b")


class Resources(NamedTuple):
    warps: int
    registers: int  # of each thread
    spills: int  # bytes of each thread's stack, which is where registers spill to
    shared: int  # bytes
    load_bits: int  # the width of the global loads that together move the most
    tensor_core_instructions: int  # in the PTX, not as executed
    loop_barriers: int  # the most in one turn of an innermost loop
    transposes: int  # uses of `tl.trans`


def measure(kernel: Any) -> Resources:
    """`kernel` is Triton's CompiledKernel, or has the same `asm` and `metadata`."""
    usage = inspect_cubin(kernel.asm["cubin"], "cuobjdump", "-res-usage")
    [(registers, stack)] = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    ptx = kernel.asm["ptx"]
    return Resources(
        warps=kernel.metadata.num_warps,
        registers=int(registers),
        spills=int(stack),
        shared=kernel.metadata.shared,
        load_bits=load_bits(ptx),
        tensor_core_instructions=len(re.findall(r"\b(?:mma\.sync|wgmma\.mma_async)\b", ptx)),
        loop_barriers=loop_barriers(ptx),
        transposes=len(re.findall(r"\btt\.trans\b", kernel.asm.get("ttir", ""))),
    )


def load_bits(ptx: str) -> int:
    loads = re.findall(r"\bld\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", ptx)
    copies = re.findall(r"\bcp\.async\.c[ag]\.shared\.global\S* \[.*?\], \[.*?\], (\w+)", ptx)
    widths = Counter([int(count or 1) * int(bits) for count, bits in loads] + [8 * int(size, 0) for size in copies])
    return max(widths, key=lambda width: (width * widths[width], width))


def loop_barriers(ptx: str) -> int:
    """A loop is the text from a label to the last branch back to it."""
    labels = {match[1]: match.start() for match in re.finditer(r"^(\$\w+):", ptx, re.MULTILINE)}
    branches = ((labels[match[1]], match.start()) for match in re.finditer(r"\bbra(?:\.uni)?\s+(\$\w+);", ptx))
    loops = {start: end for start, end in branches if start < end}
    innermost = [(start, end) for start, end in loops.items() if not any(start < s and loops[s] < end for s in loops)]
    return max((len(_BARRIER.findall(ptx, start, end)) for start, end in innermost), default=0)
