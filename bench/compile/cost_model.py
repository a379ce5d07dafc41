"""What an attention kernel's hot loop asks of a GPU. These are counts, and docs/compiling.md has their limits."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from paribus.bench.compile.bank_conflicts import turn_traffic
from paribus.bench.compile.emulator.threads import WARP
from paribus.bench.compile.occupancy import SCHEDULERS
from paribus.bench.compile.offline import KernelLaunch
from paribus.bench.compile.sass import disassemble, hot_loop

_TILE = 64 * 64  # scores
_STEPS_OF_MMA = 4  # an `mma.m8n8k4` that sums in fp32 is this many HMMA

# Each of Volta's schedulers has these units. An opcode that starts so holds its unit for this many cycles.
_UNITS = {
    "issue": (1, ""),
    "tensor": (2, "HMMA|HADD2|HFMA2|HMUL2|HSET"),  # fp16 arithmetic goes through the same port
    "fp32": (2, "FADD|FFMA|FMUL|IMAD"),
    "int": (2, r"BMSK|CS2R|FMNMX|FSEL|FSET|IABS|IADD|IMNMX|ISET|LEA|LOP|MOV|P2R|PLOP|PRMT|R2P|SEL|SGXT|SHF\b|VOTE"),
    "mufu": (8, "BREV|F2F|F2I|FLO|FRND|I2F|MUFU|POPC"),
}
# These take the path that all four schedulers share with LDS and STS, for a cycle for each word of a lane.
_BESIDE_SHARED = re.compile(r"(?:SHFL|LD[GL]|ST[GL])\b(?:.*\.(64|128)\b)?")


class TileCost(NamedTuple):
    """All but `instructions` are for sm_70 only, and are cycles of one multiprocessor for 64 × 64 scores."""

    instructions: float  # that a thread executes for one score
    cycles: dict[str, int] | None = None  # by resource
    conflicts: int | None = None  # the part of `cycles["shared"]` that is lost to bank conflicts
    bound: int | None = None
    bound_by: str | None = None


def unit_cycles(loop: Sequence[str]) -> dict[str, int]:
    """For one turn of one warp."""
    return {
        unit: cycles * sum(bool(re.match(starts, opcode)) for opcode in loop)
        for unit, (cycles, starts) in _UNITS.items()
    }


def tile_cost(launch: KernelLaunch) -> TileCost:
    """On sm_70 a block of `launch` is emulated, so it must be on CPU tensors, with a sequence of two tiles or more."""
    kernel = launch.kernel
    if not (loop := hot_loop(disassemble(kernel.asm["cubin"], kernel.name))):
        raise ValueError(f"{kernel.name} has no loop that uses the tensor cores, so the cost model does not apply")
    turns = kernel.metadata.num_warps * _TILE / (launch.constants["QUERIES"] * launch.constants["KEYS"])  # of a warp
    instructions = len(loop) * turns * WARP / _TILE
    if not re.search(r"\.target sm_70\b", kernel.asm["ptx"]):
        return TileCost(instructions)

    cycles = {unit: round(count * turns / SCHEDULERS) for unit, count in unit_cycles(loop).items()}
    # Matched by their GEMMs, since the PTX's loop may be unrolled otherwise than the machine code's.
    traffic = turn_traffic(launch)
    share = sum(opcode.startswith("HMMA") for opcode in loop) / _STEPS_OF_MMA / traffic.mmas
    beside = sum(int(match[1] or 32) // 32 for match in map(_BESIDE_SHARED.match, loop) if match)
    cycles["shared"] = round((traffic.wavefronts * share + beside) * turns)
    busiest = max(cycles, key=cycles.__getitem__)
    return TileCost(instructions, cycles, round(traffic.conflicts * share * turns), cycles[busiest], busiest)
