import fcntl
import threading

import pytest

from paribus.engine.core.exceptions import UserError
from paribus.engine.runs.run import Run
from paribus.engine.runs.shared_status import job_in
from paribus.engine.runs.status_files import is_held, noting_errors
from paribus.engine.study.study_folder import Folder


def look(path):
    """As `is_held` does, but until the file is closed."""
    fcntl.flock(file := path.open("a+"), fcntl.LOCK_SH)
    return file


def test_a_run_waits_for_one_who_looks_and_refuses_another_job(tmp_path):
    threading.Timer(0.2, look(tmp_path / ".lock").close).start()
    (run := Run(tmp_path)).claim()
    assert is_held(tmp_path / ".lock")
    with pytest.raises(UserError, match="Another process"):
        Run(tmp_path).claim()
    run.close()
    assert is_held(tmp_path / ".lock") is False


def test_a_look_at_a_killed_job_does_not_keep_its_folder_running(tmp_path):
    with look(tmp_path / ".job-killed.lock"), job_in(tmp_path, Folder(tmp_path).lock(), lambda: "stopped", bool):
        pass
    assert (tmp_path / "status").read_text() == "stopped\n"


def test_the_first_error_is_kept(tmp_path):
    for error in (KeyError("cause"), UserError("The ranks lost contact.")):
        with pytest.raises(type(error)), noting_errors(tmp_path / "error"):
            raise error
    assert (tmp_path / "error").read_text() == "KeyError: 'cause'\n"
