"""A stand-in for nvidia-smi."""


def write_nvidia_smi(folder, name, driver, capability=None):
    """Drivers before 510 know no `compute_cap`."""
    refusal = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
    answer = f"echo {capability}" if capability else refusal
    _write(folder, f"case $1 in *=compute_cap) {answer};; *=name,driver_version) echo '{name}, {driver}';; esac")


def write_failing_nvidia_smi(folder, message):
    _write(folder, f'echo "{message}"; exit 9')


def _write(folder, script):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
