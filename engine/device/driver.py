"""What NVIDIA's driver says about this machine's GPUs, and which stack suits them.

The Makefile runs this file before anything is installed, so it imports only the standard library.
"""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")
FIRST_DRIVER = {11: 450, 12: 525, 13: 580}  # that runs programs built for each major release of CUDA


class Gpu(NamedTuple):
    name: str
    driver: str
    capability: float | None  # None under a driver that is too old to tell

    def __str__(self) -> str:
        return f"{self.name} with driver {self.driver}"

    def runs(self, cuda: int) -> bool:
        return int(self.driver.partition(".")[0]) >= FIRST_DRIVER.get(cuda, 0)


class NoStack(Exception):
    """There is a GPU, and no stack is known to work on it. The message says why, and what to do."""


def gpus() -> list[Gpu]:
    """All that nvidia-smi lists, whatever CUDA_VISIBLE_DEVICES says. They stay free for other processes."""
    rows = re.findall(r"^(.+), (\d+\.[\d.]+)$", query("name,driver_version"), re.MULTILINE)
    known = re.findall(r"^\d+\.\d+$", query("compute_cap"), re.MULTILINE) if rows else []
    return [Gpu(name, driver, float(known[i]) if i < len(known) else None) for i, (name, driver) in enumerate(rows)]


def first_gpu() -> Gpu | None:
    """None if the machine has no GPU. Raises NoStack if it has one that nvidia-smi cannot list."""
    if listed := gpus():
        return listed[0]
    answer = query("name,driver_version").strip().partition("\n")[0].rstrip(".")
    if "mismatch" in answer:
        raise NoStack(f"nvidia-smi says '{answer}'. The driver was updated while it was loaded: reboot the machine.")
    if not _is_plugged_in():  # login nodes often have an nvidia-smi that fails
        return None
    found = f"nvidia-smi says '{answer}'" if answer else "nvidia-smi is missing or does not answer"
    raise NoStack(
        f"This machine has an NVIDIA GPU, but {found}. Check that the driver is installed, and that this job or "
        "container was given the GPU, as by SLURM's or Docker's --gpus."
    )


def stack_for(gpu: Gpu | None) -> str:
    """The name of a file in requirements/."""
    if gpu is None:
        return "current"
    if not gpu.runs(12):
        raise NoStack(f"The {gpu} cannot run CUDA 12, which every stack needs. That takes driver 525 or later.")
    if gpu.capability < 8 if gpu.capability else re.search(r"\b(V100S?|T4)\b", gpu.name):
        return "v100"
    if gpu.runs(13):
        return "current"
    if platform.machine() != "x86_64":
        raise NoStack(
            f"The {gpu} needs a torch for CUDA 12, and PyPI has none for {platform.machine()}. "
            "Bring one, as NVIDIA's containers do, and run `make install STACK=system`."
        )
    return "cuda12"


def why_unusable(cuda: str | None) -> str | None:
    """The cause and its fix, when a torch built for this CUDA sees no GPU. None if it is not meant to see one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return None
    try:
        stack = stack_for(gpu := first_gpu())
    except NoStack as error:
        return str(error)
    if gpu is None:
        return None
    install = f"`make install STACK={stack}`"
    if cuda is None:  # pip would keep a CPU build that has the pinned release
        return f"This torch is built for CPUs only. For the {gpu}, remove .venv and run {install}."
    if not gpu.runs(major := int(cuda.partition(".")[0])) or (stack == "v100" and major > 12):
        return f"This torch is built for CUDA {cuda}, which does not suit the {gpu}. Run {install}."
    check = "" if visible is None else f"Check CUDA_VISIBLE_DEVICES, which is '{visible}'. "
    return f"CUDA does not start on the {gpu}. {check}`python -c 'import torch; torch.cuda.init()'` prints its error."


def query(fields: str) -> str:
    """A line for each GPU, or nvidia-smi's error, or nothing."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)
        return done.stdout + done.stderr
    return ""


def _is_plugged_in() -> bool:
    for device in ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):  # NVIDIA's id, and the class of display and 3D controllers
            if (device / "vendor").read_text().strip() == "0x10de" and (device / "class").read_text()[:4] == "0x03":
                return True
    return any(ROOT.glob("dev/nvidia[0-9]*"))


if __name__ == "__main__":
    try:
        print(stack_for(first_gpu()))
    except NoStack as error:
        raise SystemExit(str(error)) from None
