"""Launch attention under each tiling on offer, and say what its kernels cost."""

from typing import Any

import torch

from paribus.bench.compile.cost_model import tile_cost
from paribus.bench.compile.meta_step import DTYPES
from paribus.bench.compile.offline import KernelLaunch, absent_gpu
from paribus.bench.compile.request import Request
from paribus.bench.compile.resources import measure
from paribus.kernels.check.oracle import CheckCase
from paribus.kernels.check.samples import pack
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.contract.mask import BIDIRECTIONAL
from paribus.kernels.dispatch.select import load_backend
from paribus.kernels.triton import tuning

_LENGTH = 512


def _trial(request: Request) -> CheckCase:
    sizes = request.hidden, request.heads, 4 * request.hidden, request.vocabulary
    rates = request.dropout, request.dropout
    return CheckCase(torch.device("cpu"), DTYPES[request.precision], *sizes, BIDIRECTIONAL, *rates)


def attention_launches(request: Request, choice: tuning.Choice = ()) -> list[KernelLaunch]:
    """Forward and backward on one bidirectional sequence of 512. They are compiled, and not run."""
    trial = _trial(request)
    ops = tuning.with_tiles(load_backend("triton", torch.device("meta"), trial.dtype), choice)
    qkv, dropout = torch.zeros(_LENGTH, 3 * trial.hidden, dtype=trial.dtype), Dropout(request.dropout, site_key(0))
    launches: list[KernelLaunch] = []
    with absent_gpu(request.arch, launches.append):
        ops.attention_backward(*ops.attention(qkv, trial.heads, trial.mask, pack([_LENGTH]), dropout))
    return [launch for launch in launches if {"QUERIES", "KEYS"} <= launch.constants.keys()]


def _rivals(request: Request) -> dict[str, tuning.Choice]:
    """For each name that is some kernel's rival: that name wherever it is offered, and the default elsewhere."""
    with absent_gpu(request.arch, lambda _: None):
        offered = tuning.candidates(_trial(request))
    names = [name for own in offered for name in own[1:]]
    return {name: tuple(name if name in own else own[0] for own in offered) for name in names}


def attention_costs(request: Request, all_tiles: bool) -> list[dict[str, Any]]:
    """A row for each kernel and tiling that uses the tensor cores. A kernel's rows are together, its default first."""
    found: dict[str, dict[int, tuple[str, KernelLaunch]]] = {}
    for tiles, choice in {"default": (), **(_rivals(request) if all_tiles else {})}.items():
        for launch in attention_launches(request, choice):
            found.setdefault(launch.kernel.name, {}).setdefault(id(launch.kernel), (tiles, launch))
    return [
        {
            "name": name.removesuffix("_kernel"),
            "tiles": tiles,
            "queries": launch.constants["QUERIES"],
            "keys": launch.constants["KEYS"],
            **used._asdict(),
            **tile_cost(launch)._asdict(),
        }
        for name, variants in found.items()
        for tiles, launch in variants.values()
        if (used := measure(launch.kernel)).tensor_core_instructions
    ]
