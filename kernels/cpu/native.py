"""The compiled kernels, for the best instruction set that this CPU has."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch  # before the extension, so that the two share one pool of OpenMP threads
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from paribus.kernels.contract.backend import Packing
from paribus.kernels.contract.dropout import Dropout

INSTRUCTION_SETS = ("avx512bf16", "avx512", "avx2", "portable")


def load(instruction_set: str) -> ModuleType:
    return import_module(f"paribus.kernels.cpu._{instruction_set}")


def supported() -> list[str]:
    """Those that were built and that this CPU can run, best first."""
    built = [name for name in INSTRUCTION_SETS if find_spec(f"paribus.kernels.cpu._{name}")]
    return list(filter(load("portable").can_run, built))


kernels = load(supported()[0])


def run(name: str, *arguments: object) -> Any:
    # Left to itself, nanobind would ask for each capsule through `Tensor.__dlpack__`, which is slow Python.
    return getattr(kernels, name)(
        torch.get_num_threads(), *[to_dlpack(x) if type(x) is Tensor else x for x in arguments]
    )


def generator(dropout: Dropout) -> tuple[int, int, float]:
    return dropout.site, dropout.threshold, dropout.scale


def row_dropout(packing: Packing, dropout: Dropout) -> tuple[tuple[int, int, float], Tensor, Tensor]:
    return generator(dropout), packing.keys, packing.positions
