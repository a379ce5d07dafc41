"""Stop OpenMP's threads from spinning while another program wants their cores.

Between two ops the threads spin, which makes a lone run up to a third faster. But two runs on the same cores then spin
away each other's time, and each gets a tenth of its speed. GNU's OpenMP reads how long to spin only when it is loaded.
It does spin briefly whenever it has more threads than cores, so while the cores are contended we give it idle ones.
"""

import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_INTERVAL_S = 0.2
_CONTENDED = 0.15  # the share of its time that the training thread waits for a core


@cache
def share_when_contended() -> None:
    """Watch the calling thread from now on. A user's own choice of how to wait stays as it is."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if statistics.exists() and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        threading.Thread(target=_watch, args=[statistics], name="cores", daemon=True).start()


def _watch(statistics: Path) -> None:
    while statistics.exists():
        if _is_contended(statistics):
            (holder := threading.Thread(target=_hold_idle_threads, args=[statistics], daemon=True)).start()
            holder.join()


def _hold_idle_threads(statistics: Path) -> None:
    with suppress(ImportError):  # only the reference backend runs without it
        from paribus.kernels.cpu.native import kernels

        kernels.start_threads(len(os.sched_getaffinity(0)) + 1)
    while _is_contended(statistics):
        pass


def _is_contended(statistics: Path) -> bool:
    def waited() -> float:
        try:
            return int(statistics.read_text().split()[1]) / 1e9
        except OSError:  # the thread has ended
            return 0.0

    before = waited()
    time.sleep(_INTERVAL_S)
    return waited() - before > _CONTENDED * _INTERVAL_S
