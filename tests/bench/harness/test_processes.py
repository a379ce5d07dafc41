import multiprocessing
import os
import pickle
import signal
import threading
import time

import pytest

from paribus.bench.harness import processes
from paribus.bench.harness.processes import in_new_process, in_new_processes
from paribus.engine.core.exceptions import TrainingError, UserError


def counts(path):
    for number in range(3):
        path.write_text(str(number))
        yield number, os.getpid()
    path.write_text("done")


def fails(how):
    if how == "raises":
        raise UserError("No such corpus.")
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)
    yield


def lingers():
    threading.Thread(target=time.sleep, args=(600,)).start()
    return "done"


@pytest.fixture(autouse=True)
def leaves_no_process():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_a_function_runs_in_another_process():
    assert in_new_process(os.getppid) == os.getpid()


def test_an_error_of_the_work_is_not_taken_for_a_broken_pipe():
    with pytest.raises(EOFError):
        in_new_process(pickle.loads, b"")


def test_a_process_that_cannot_exit_is_ended(monkeypatch):
    monkeypatch.setattr(processes, "_SECONDS_TO_EXIT", 0.1)
    assert in_new_process(lingers) == "done"


def test_generators_advance_together_and_only_when_asked(tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    items = in_new_processes(counts, [(path,) for path in paths])
    _, process = next(items)
    assert [path.read_text() for path in paths] == ["0", "0"]
    assert list(items) == [(1, process), (2, process)]
    assert [path.read_text() for path in paths] == ["done", "done"]


def test_closing_ends_the_processes(tmp_path):
    items = in_new_processes(counts, [(tmp_path / "count",)])
    next(items)
    items.close()
    assert (tmp_path / "count").read_text() == "0"


@pytest.mark.parametrize(
    ("how", "error", "message"), [("raises", UserError, "corpus"), ("dies", TrainingError, "died")]
)
def test_one_failure_ends_those_that_wait(how, error, message):
    with pytest.raises(error, match=message):
        next(in_new_processes(fails, [("waits",), (how,)]))
