import subprocess
import sys
from pathlib import Path

from paribus.engine.device.resident import peak_resident_bytes

MIB = 1 << 20


def test_a_process_reports_its_own_peak_and_not_its_parents():
    held = b"x" * (200 * MIB)
    code = f"from paribus.engine.device.resident import *; len(b'x' * 50 * {MIB}); print(peak_resident_bytes())"
    assert 50 * MIB < int(subprocess.check_output([sys.executable, "-c", code])) < len(held)


def test_a_system_without_that_figure_still_gives_one(monkeypatch):
    own = peak_resident_bytes()
    monkeypatch.setattr(Path, "read_bytes", lambda _: b"VmRSS: 1 kB")
    assert peak_resident_bytes() > own / 2
