"""Read a kernel's machine code."""

import re
import subprocess
import tempfile
from pathlib import Path

import triton

_TOOLS = Path(triton.__file__).parent / "backends" / "nvidia" / "bin"
_STATEMENT = re.compile(r"^(\.L\w+):|^\s+/\*\w+\*/\s+(?:@\S+\s+)?([\w.]+)(?:.*`\((\.L\w+)\))?", re.MULTILINE)


def inspect_cubin(cubin: bytes, tool: str, *options: str) -> str:
    """What one of the NVIDIA tools in Triton's wheel prints. The `nvdisasm` of Triton 3.7 refuses sm_70."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        result = subprocess.run([_TOOLS / tool, *options, file.name], capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{tool} of Triton {triton.__version__} failed: {' '.join(result.stderr.split())}")
    return result.stdout


def disassemble(cubin: bytes, name: str) -> str:
    listing = inspect_cubin(cubin, "nvdisasm", "--print-code", "--no-dataflow")
    return listing.partition(f"\n.text.{name}:")[2].partition("\n.text.")[0]


def hot_loop(listing: str) -> list[str]:
    """The opcodes of the shortest loop that uses the tensor cores: the others are outer loops, or also apply a mask."""
    opcodes: list[str] = []
    starts, loops = {}, {}
    for label, opcode, target in _STATEMENT.findall(listing):
        if label:
            starts[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        if opcode.startswith("BRA") and target in starts:
            loops[target] = opcodes[starts[target] :]
    with_gemms = [body for body in loops.values() if any(opcode.startswith(("HMMA", "HGMMA")) for opcode in body)]
    return min(with_gemms, key=len, default=[])
