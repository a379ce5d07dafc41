"""The process that compiles. It is apart because some releases of Triton abort on a GPU that they do not support."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paribus.bench.compile.further_ops import further_variants
from paribus.bench.compile.meta_step import run_step
from paribus.bench.compile.occupancy import MULTIPROCESSORS
from paribus.bench.compile.offline import KernelLaunch, absent_gpu
from paribus.bench.compile.request import Request
from paribus.bench.compile.resources import measure
from paribus.bench.compile.tilings import attention_costs
from paribus.data.loader.objectives import COMBINABLE
from paribus.kernels.triton.runtime import VERSION

_LENGTHS = [512] * 30 + [301, 77]


def record_variants(request: Request) -> dict[str, KernelLaunch]:
    """The first launch of each variant, over a step of each language model. A kernel's variants are numbered."""
    launches: dict[Any, KernelLaunch] = {}

    def record(launch: KernelLaunch) -> None:
        launches.setdefault(launch.kernel, launch)

    with absent_gpu(request.arch, record):
        for objective in COMBINABLE:
            run_step(request, objective, _LENGTHS)

    totals, seen = Counter(kernel.name for kernel in launches), Counter[str]()
    variants = {}
    for kernel, launch in launches.items():
        seen[kernel.name] += 1
        number = f"-{seen[kernel.name]}" if totals[kernel.name] > 1 else ""
        variants[kernel.name.removesuffix("_kernel") + number] = launch
    return variants


def write_variants(request: Request, variants: dict[str, KernelLaunch], out: Path) -> dict[str, Any]:
    """Write NAME.ptx and NAME.ttgir of each variant, and return the report."""
    kernels, gpu = [], MULTIPROCESSORS[request.arch]
    for name, launch in variants.items():
        for stage in ("ptx", "ttgir"):
            (out / f"{name}.{stage}").write_text(launch.kernel.asm[stage])
        used = measure(launch.kernel)
        resident = gpu.resident_warps(used.warps, used.registers, used.shared)
        occupancy = {"resident_warps": resident, "occupancy": resident / gpu.warps}
        kernels.append({"name": name, **used._asdict(), **occupancy, "constants": launch.constants})
    return {**asdict(request), "triton": VERSION, "kernels": kernels}


if __name__ == "__main__":
    asked, folder, all_tiles = Request(**json.loads(sys.argv[1])), Path(sys.argv[2]), json.loads(sys.argv[3])
    report = write_variants(asked, record_variants(asked) | further_variants(asked), folder)
    print(json.dumps(report | {"attention": attention_costs(asked, all_tiles)}))
