"""`make install`, with a stand-in for nvidia-smi and tiny wheels in place of torch's."""

import os
import platform
import re
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.support.nvidia_smi import write_failing_nvidia_smi, write_nvidia_smi
from tests.support.runs import ROOT

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine lacks an x86 CPU")


def make(folder, *arguments, status=0, cwd=ROOT):
    environment = {name: value for name, value in os.environ.items() if not re.match("MAKE|PIP_|STACK", name)}
    environment |= {"PATH": f"{folder}:{os.environ['PATH']}", "PIP_CONFIG_FILE": os.devnull}
    environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    command = ["make", f"PYTHON={sys.executable}", f"VENV={folder}/venv", *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def stack(folder, *arguments):
    return re.search(r"--requirement requirements/(\w+).txt", make(folder, "--dry-run", "install", *arguments))[1]


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (("NVIDIA H100 80GB HBM3", "580.65.06", 9.0), "current"),
        (("NVIDIA H100 80GB HBM3", "575.57.08", 9.0), "cuda12"),
        (("NVIDIA A100-SXM4-40GB", "525.60.13", 8.0), "cuda12"),
        (("NVIDIA B200", "570.86.10", 10.0), "cuda12"),
        (("Tesla V100-SXM2-32GB", "535.104.05", 7.0), "v100"),
        (("Tesla T4", "580.65.06", 7.5), "v100"),
    ],
)
def test_the_stack_suits_the_gpu_and_its_driver(gpu, expected, tmp_path):
    write_nvidia_smi(tmp_path, *gpu)
    if expected == "v100" and sys.version_info >= (3, 13):
        assert "PYTHON=python3.12" in make(tmp_path, "--dry-run", "install", status=2)
    else:
        assert stack(tmp_path) == expected


def test_nothing_is_installed_for_a_driver_that_cannot_work_unless_a_stack_is_named(tmp_path):
    write_nvidia_smi(tmp_path, "NVIDIA A100", "470.57.02")
    assert "driver 525 or later" in make(tmp_path, "--dry-run", "install", status=2)
    write_failing_nvidia_smi(tmp_path, "Failed to initialize NVML: Driver/library version mismatch")
    assert "reboot" in make(tmp_path, "--dry-run", "install", status=2)
    assert stack(tmp_path, "STACK=cuda12") == "cuda12"


def test_pip_and_setuptools_are_new_enough_before_anything_is_built(tmp_path):
    before, _ = make(tmp_path, "--dry-run", "install", "STACK=current").split("--config-settings build-dir")
    assert "'pip>=23.1' 'setuptools>=70.1'" in before


def write_wheel(folder, name, version, file, requires=None):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        file: name,
        f"{info}/METADATA": metadata + (f"Requires-Dist: {requires}\n" if requires else ""),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, content in (files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}).items():
            wheel.writestr(path, content)


def test_switching_stacks_replaces_the_cuda_libraries_and_nothing_else(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copytree(ROOT / "requirements", tmp_path / "requirements")
    write_wheel(tmp_path, "nvidia_ml_py", "1", "pynvml.py")
    for name, cuda, more in (("current", "13", "nvidia_ml_py\n"), ("cuda12", "12", "")):
        write_wheel(tmp_path, "torch", cuda, "torch.py", requires=f"nvidia_nccl_cu{cuda}")
        write_wheel(tmp_path, f"nvidia_nccl_cu{cuda}", "1", "libnccl.so.2")
        (tmp_path / "requirements" / f"{name}.txt").write_text(f"torch=={cuda}\n{more}")

    def install(name):
        return make(tmp_path, "--always-make", f"STACK={name}", f"{tmp_path}/venv/stack-{name}", cwd=tmp_path)

    install("current")
    assert re.search("Removing .*nccl.cu13.*\n.*apex", install("cuda12"))
    assert "Removing" not in install("cuda12")
    install("current")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert (packages / "libnccl.so.2").read_text() == "nvidia_nccl_cu13"
    assert not list(packages.glob("*cu12*"))
    assert [path.name for path in tmp_path.glob("venv/stack-*")] == ["stack-current"]
    install("cuda12")
    assert (packages / "pynvml.py").exists()


def test_the_suite_runs_when_triton_for_a_v100_cannot_be_downloaded(tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\n[ "$2" = pytest ] && echo "pytest ran" || exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    for stamp in ("stack-current", "built"):
        (tmp_path / "venv" / stamp).touch()
    output = make(tmp_path, "test")
    assert "pytest ran\n" in output
    assert ("will be skipped" in output) == (sys.version_info < (3, 13) and sys.platform == "linux")
    assert not (tmp_path / "venv" / "triton-3.1.0").exists()
