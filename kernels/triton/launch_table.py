"""Launch settings by architecture. `python -m paribus.bench compile` shows what they cost."""

from functools import cache
from typing import Any, NamedTuple

import torch

from paribus.kernels.triton import runtime


class Tiling(NamedTuple):
    """A program owns `owned` rows of a sequence, and walks over the other side `walked` rows at a time."""

    owned: int
    walked: int
    warps: int
    stages: int
    registers: int = 255  # four warps fit twice in a multiprocessor at 255, and three times at 168
    is_cuda: bool = False  # the kernel is that of `paribus.kernels.volta`

    @property
    def name(self) -> str:
        """Runs store it."""
        return "cuda" if self.is_cuda else f"{self.owned}x{self.walked}w{self.warps}s{self.stages}"


class AttentionTilings(NamedTuple):
    forward: Tiling
    query_grad: Tiling
    key_value_grad: Tiling


class LaunchSettings(NamedTuple):
    narrow_heads: AttentionTilings  # 16 bits, heads of up to 64 features
    wide_heads: AttentionTilings  # 16 bits, up to 128
    fp32: AttentionTilings
    programs: int  # for a kernel that loops over all rows: four to a multiprocessor
    is_volta: bool = False  # attention then keeps the rules for Volta in docs/triton.md
    tile: int = 2048  # elements that a memory-bound program handles at a time: two 128-bit loads a thread
    rivals: tuple[AttentionTilings, ...] = ()  # of `narrow_heads`, which `tuning` times against them
    cuda: AttentionTilings | None = None  # one more rival, for heads of exactly 64 features in fp16


def _tilings(*rows: tuple[Any, ...]) -> AttentionTilings:
    return AttentionTilings(*(Tiling(*row) for row in rows))


# True fp32 has no tensor cores, and its GEMMs unroll into one instruction a term: small tiles keep them compilable.
_FP32 = _tilings((32, 16, 4, 1), (16, 16, 4, 1), (16, 16, 4, 1))

# Triton 3.6 copies a tile's row statistics many times over for each stage, a float at a time. Under it, the larger
# tilings for the gradient of keys and values must shrink.
_MANY_KEYS, _MANY_QUERIES = (128, 32, 8, 3), (64, 64, 4, 3)
if runtime.TRITON == (3, 6):
    _MANY_KEYS, _MANY_QUERIES = (128, 32, 8, 2), (64, 32, 4, 2)

_VOLTA = LaunchSettings(
    narrow_heads=_tilings((64, 64, 4, 1), (64, 32, 4, 1), (64, 32, 4, 1)),
    wide_heads=_tilings((32, 32, 4, 1), (32, 32, 4, 1), (32, 32, 4, 1)),
    fp32=_FP32,
    programs=320,
    is_volta=True,
    rivals=(
        _tilings((64, 32, 4, 1), (32, 32, 4, 1, 168), (32, 32, 4, 1)),
        _tilings((128, 64, 8, 1), (128, 32, 8, 1), (128, 32, 8, 1)),
    ),
    cuda=AttentionTilings(*(Tiling(128, walked, 4, 1, is_cuda=True) for walked in (32, 32, 16))),
)
_TURING = _VOLTA._replace(programs=160, is_volta=False, rivals=(), cuda=None)
_AMPERE = LaunchSettings(
    narrow_heads=_tilings((64, 32, 4, 3, 168), (64, 32, 4, 3, 168), (64, 32, 4, 2)),
    wide_heads=_tilings((64, 32, 4, 2), (64, 32, 4, 2), (64, 16, 4, 2)),
    fp32=_FP32,
    programs=432,
    rivals=(
        _tilings((128, 64, 8, 3), (128, 32, 8, 3), _MANY_KEYS),
        _tilings((128, 32, 4, 3), (64, 32, 4, 2, 168), (64, 32, 4, 3)),
    ),
)
_HOPPER = _AMPERE._replace(
    narrow_heads=_tilings((64, 64, 4, 3, 168), (64, 64, 4, 3, 168), (64, 32, 4, 3)),
    programs=528,
    rivals=(
        _tilings((128, 64, 8, 3, 128), (128, 64, 8, 3), _MANY_QUERIES),
        _tilings((64, 128, 4, 2), (64, 32, 4, 3, 168), _MANY_KEYS),
    ),
)

# A GPU takes the last entry at or below its own architecture. Those from sm_80 on fit the 99 KB of sm_86 and sm_89.
BY_ARCHITECTURE = {70: _VOLTA, 75: _TURING, 80: _AMPERE, 90: _HOPPER, 100: _AMPERE}

# An operation costs the interpreter the same at any size. Few programs make small inputs go round the loops.
_INTERPRETER = _VOLTA._replace(
    wide_heads=_VOLTA.narrow_heads, fp32=_VOLTA.narrow_heads, programs=3, tile=16384, cuda=None
)


@cache
def settings(device: torch.device) -> LaunchSettings:
    """Triton launches on the current CUDA device, which must be `device`."""
    if runtime.INTERPRETED:
        return _INTERPRETER
    architecture = runtime.architecture()
    gpu = BY_ARCHITECTURE[max(known for known in BY_ARCHITECTURE if known <= architecture)]
    if not runtime.has_tensor_cores(divmod(architecture, 10)):
        return gpu._replace(narrow_heads=gpu.fp32, wide_heads=gpu.fp32, rivals=(), cuda=None)
    return gpu
