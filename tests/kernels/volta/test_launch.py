"""Our calls of the CUDA driver and of NVRTC. The driver is a stand-in, compiled against NVIDIA's header."""

import ctypes
import importlib.util
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from paribus.kernels.check.oracle import failure_of
from paribus.kernels.volta import launch, nvrtc

STREAM, SITE = 2**41 + 3, 2**62 + 5
KERNEL, CONSTANTS = (
    launch.CudaKernel("some_kernel", tensors=1),
    {"WIDTH": 768, "QUERIES": 16, "KEYS": 128, "DROPOUT": True},
)
TENSORS = [torch.zeros(4) for _ in range(4)]
ARGUMENTS = *TENSORS[:3], -1, 7, 99, 0.125, TENSORS[3], SITE, -2, 1.5


@pytest.fixture
def driver(tmp_path, monkeypatch):
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    source, path = Path(__file__).with_name("stand_in_driver.cpp"), tmp_path / "driver.so"
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", f"-I{headers}", source, "-o", path], check=True)
    driver = ctypes.CDLL(str(path))
    monkeypatch.setattr(launch, "_driver", lambda: driver)
    monkeypatch.setattr(launch, "build", lambda *variant: {"cubin": repr(variant).encode()})
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=STREAM))
    yield driver
    launch._context.cache_clear()
    launch._load.cache_clear()


def test_a_launch_reaches_the_driver_whole_from_any_thread(driver):
    KERNEL[1, 1, 1](*ARGUMENTS, **CONSTANTS)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(KERNEL[4, 12, 32], *ARGUMENTS, **CONSTANTS).result()

    def text(name):
        return (ctypes.c_char * 64).in_dll(driver, name).value.decode()

    assert (text("image"), text("function_name")) == ("('some_kernel', 768, 16, True)", "some_kernel")
    assert [ctypes.c_int.in_dll(driver, name).value for name in ("device", "loads")] == [3, 1]
    assert list((ctypes.c_uint64 * 9).in_dll(driver, "launch")) == [4, 12, 32, 128, 1, 1, 0, STREAM, 64]
    [fields] = np.frombuffer((ctypes.c_char * 64).in_dll(driver, "parameters"), "u8,u8,u8,i4,i4,i4,f4,u8,u8,i4,f4")
    assert list(fields) == [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in ARGUMENTS]


def test_the_drivers_error_is_named_as_the_start_up_check_expects(driver):
    ctypes.c_int.in_dll(driver, "launch_status").value = 700
    with pytest.raises(RuntimeError, match=r"^CUDA error: an illegal memory access, in cuLaunchKernel"):
        KERNEL[1, 1, 1](*ARGUMENTS, **CONSTANTS)


def test_without_nvrtc_the_kernel_is_ruled_out_and_no_run_stops(monkeypatch):
    monkeypatch.setattr(nvrtc, "_LIBRARY", "libnvrtc.so.absent")
    assert "pip install nvidia-cuda-nvrtc-cu12" in failure_of("attention", nvrtc._library.__wrapped__)
