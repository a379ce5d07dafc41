"""A machine with a GPU that torch cannot use."""

import pytest
import torch

from paribus.engine.core.exceptions import UserError
from paribus.engine.device import driver
from paribus.engine.device.world import pick_device, unusable_gpu
from tests.support.nvidia_smi import write_failing_nvidia_smi, write_nvidia_smi
from tests.support.runs import run_here

A100 = "NVIDIA A100-SXM4-80GB", "535.104.05", 8.0
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(driver, "ROOT", tmp_path)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


@pytest.mark.parametrize(
    ("gpu", "cuda", "advice"),
    [
        (A100, "13.0", "built for CUDA 13.0.*driver 535.104.05. Run `make install STACK=cuda12`"),
        (("Tesla V100-SXM2-16GB", "550.54.15", 7.0), "13.0", "Run `make install STACK=v100`"),
        (("Tesla V100-SXM2-16GB", "580.65.06", 7.0), "13.0", "Run `make install STACK=v100`"),
        (("Tesla T4", "535.104.05"), "13.0", "Run `make install STACK=v100`"),
        (("NVIDIA H100", "580.65.06", 9.0), None, "CPUs only.*STACK=current"),
        (("NVIDIA A100", "470.57.02"), "12.8", "driver 525 or later"),
        (A100, "12.8", r"CUDA does not start.*torch.cuda.init\(\)"),
    ],
)
def test_the_cause_and_its_fix_are_named(gpu, cuda, advice, tmp_path, monkeypatch):
    write_nvidia_smi(tmp_path, *gpu)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(UserError, match=f"{advice}.*\n.*runtime.device=cpu.*CUDA_VISIBLE_DEVICES= "):
        pick_device("auto")
    with pytest.raises(UserError, match=advice):
        pick_device("cuda", fall_back=True)


def test_pypi_has_no_cuda_12_torch_for_arm(tmp_path, monkeypatch):
    write_nvidia_smi(tmp_path, "NVIDIA GH200 480GB", "550.54.15", 9.0)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert "STACK=system" in unusable_gpu()


def test_a_driver_that_was_updated_while_loaded(tmp_path):
    write_failing_nvidia_smi(tmp_path, "Failed to initialize NVML: Driver/library version mismatch")
    assert "reboot" in unusable_gpu()


@pytest.mark.parametrize("message", [None, NO_DRIVER, "No devices were found"])
@pytest.mark.parametrize(
    ("files", "is_gpu"),
    [
        ({"dev/nvidiactl": ""}, False),
        ({"dev/nvidia3": ""}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x030200\n"}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x060400\n"}, False),
        ({"sys/bus/pci/devices/a/vendor": "0x1a03\n", "sys/bus/pci/devices/a/class": "0x030000\n"}, False),
    ],
)
def test_a_gpu_is_found_without_nvidia_smi(message, files, is_gpu, tmp_path):
    if message:
        write_failing_nvidia_smi(tmp_path, message)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    if is_gpu:
        with pytest.raises(UserError, match=message or "nvidia-smi is missing"):
            pick_device("auto")
    else:
        assert pick_device("auto").type == "cpu"


def test_the_cpu_can_be_chosen_on_purpose(tmp_path, monkeypatch, capsys):
    write_nvidia_smi(tmp_path, *A100)
    assert pick_device("cpu").type == "cpu"
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert pick_device("auto").type == "cpu"
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert "CUDA_VISIBLE_DEVICES, which is '7'" in unusable_gpu()


def test_work_that_records_nothing_goes_on_with_a_warning(tmp_path, capsys):
    write_nvidia_smi(tmp_path, *A100)
    assert pick_device("auto", fall_back=True).type == "cpu"
    assert "STACK=cuda12" in capsys.readouterr().err


def test_a_refused_run_writes_nothing(corpus, tmp_path):
    write_nvidia_smi(tmp_path, *A100)
    with pytest.raises(UserError, match="STACK=cuda12"):
        run_here(corpus, tmp_path / "run", runtime__device="auto")
    assert not (tmp_path / "run").exists()
