"""Compile the kernels with NVRTC, which comes with torch and needs neither a GPU nor a CUDA toolkit."""

import ctypes
import hashlib
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from triton.runtime.cache import get_cache_manager

from paribus.kernels.contract import dropout

_SOURCES = Path(__file__).parent / "csrc"
_LIBRARY = "libnvrtc.so.12"  # CUDA 13 has no sm_70
_GENERATOR = {name: f"{getattr(dropout, name)}u" for name in ("WEYL", "MIX_1", "MIX_2", "STEP", "MIX64_1", "MIX64_2")}


@cache
def _library() -> Any:
    """That of NVIDIA's wheel, or else the system's."""
    found = [path for folder in sys.path if (path := Path(folder, "nvidia/cuda_nvrtc/lib", _LIBRARY)).exists()]
    try:
        return ctypes.CDLL(str(found[0]) if found else _LIBRARY)
    except OSError:
        raise RuntimeError(
            "NVRTC 12 is missing. Run pip install nvidia-cuda-nvrtc-cu12, and delete ~/.cache/paribus/choices"
        ) from None


def _output(program: c_void_p, kind: str) -> bytes:
    getattr(_library(), f"nvrtcGet{kind}Size")(program, byref(size := c_size_t()))
    getattr(_library(), f"nvrtcGet{kind}")(program, output := ctypes.create_string_buffer(size.value))
    return output.raw


def _compile(file: str, options: list[bytes]) -> dict[str, bytes]:
    nvrtc, program = _library(), c_void_p()
    nvrtc.nvrtcCreateProgram(byref(program), (_SOURCES / file).read_bytes(), file.encode(), 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options)):
            raise RuntimeError(f"NVRTC cannot compile {file}: {_output(program, 'ProgramLog')[:-1].decode()}")
        return {"ptx": _output(program, "PTX")[:-1], "cubin": _output(program, "CUBIN")}
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


@cache
def build(kernel: str, width: int, tile: int, drops: bool) -> dict[str, bytes]:
    """The kernel's `ptx` and `cubin`. They are kept in Triton's cache, since each takes seconds."""
    macros = _GENERATOR | {"WIDTH": width, "TILE": tile, "DROPOUT": int(drops)}
    options = ["-arch=sm_70", "-std=c++17", f"-I{_SOURCES}", *(f"-D{name}={value}" for name, value in macros.items())]
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    stored = get_cache_manager(hashlib.sha256(repr([kernel, options, sources]).encode()).hexdigest())
    if not all(map(stored.has_file, ("ptx", "cubin"))):
        for stage, code in _compile(kernel.removesuffix("_kernel") + ".cu", [x.encode() for x in options]).items():
            stored.put(code, stage)
    return {stage: Path(stored.get_file(stage)).read_bytes() for stage in ("ptx", "cubin")}
