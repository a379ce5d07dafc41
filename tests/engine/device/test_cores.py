import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from paribus.engine.device import cores
from tests.support.runs import wait_for

THREADS = Path("/proc/self/task")


@pytest.mark.skipif(not THREADS.exists(), reason="this machine lacks /proc")
def test_idle_threads_outnumber_the_cores_only_while_they_are_contended(tmp_path, monkeypatch):
    contended, before = threading.Event(), set(THREADS.iterdir())
    (path := tmp_path / "schedstat").touch()

    def new_threads():
        return len(set(THREADS.iterdir()) - before)

    monkeypatch.setattr(cores, "_is_contended", lambda own: time.sleep(0.01) or (own == path and contended.is_set()))
    (watcher := threading.Thread(target=cores._watch, args=[path], daemon=True)).start()
    contended.set()
    wait_for(lambda: new_threads() > 1 + len(os.sched_getaffinity(0)))
    contended.clear()
    wait_for(lambda: new_threads() == 1)
    path.unlink()
    watcher.join()


@pytest.mark.parametrize(("waited_ms", "expected"), [(5, False), (100, True)])
def test_contention_is_time_spent_waiting_for_a_core(waited_ms, expected, tmp_path, monkeypatch):
    (path := tmp_path / "schedstat").write_text("7 1000000000 3\n")
    monkeypatch.setattr(cores, "time", SimpleNamespace(sleep=lambda _: path.write_text(f"9 1{waited_ms:03}000000 4\n")))
    assert cores._is_contended(path) == expected
