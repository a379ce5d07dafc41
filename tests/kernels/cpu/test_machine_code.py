"""What the compiler made of the C++ kernels. A sum that leaves its register costs a GEMM a quarter of its speed."""

import re
import shutil
import subprocess
from importlib.util import find_spec

import pytest

ELEMENTWISE = re.compile("vmulps|vaddps|vsubps")
VECTOR_STORE = re.compile(r"vmov\w+\s+%[yz]mm\d+,.*\)")


def multiply_adds(loop):
    return len(re.findall("vfmadd|vdpbf16", loop))


def innermost_loops(library):
    """The instructions of each stretch without branches that ends in a jump to its own start."""
    listing = subprocess.check_output(["objdump", "--disassemble", "--no-show-raw-insn", library], text=True)
    stretch = {}
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\s+(.*)$", listing, re.MULTILINE):
        stretch[int(address, 16)] = instruction
        jump = re.match(r"j\w+\s+(?:0x)?([0-9a-f]+) ", instruction)
        if jump and (start := int(jump[1], 16)) in stretch:
            yield "\n".join(each for at, each in stretch.items() if at >= start)
        if instruction.startswith("j"):
            stretch = {}


@pytest.mark.skipif(not shutil.which("objdump"), reason="objdump is not installed")
@pytest.mark.parametrize(("instruction_set", "sums"), [("avx2", 12), ("avx512", 24), ("avx512bf16", 24)])
def test_gemms_keep_their_sums_in_registers(instruction_set, sums):
    """In linear layers and in attention. The CPU need not be able to run the code."""
    if not (module := find_spec(f"paribus.kernels.cpu._{instruction_set}")):
        pytest.skip(f"{instruction_set} was not built")
    gemms = [
        loop for loop in innermost_loops(module.origin) if multiply_adds(loop) >= 8 and not ELEMENTWISE.search(loop)
    ]
    assert max(map(multiply_adds, gemms)) >= sums  # the widest is among them
    assert [store for loop in gemms for store in VECTOR_STORE.findall(loop)] == []
