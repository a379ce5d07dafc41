"""The shipped scripts, with real torchrun and stand-ins for SLURM's two commands."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.support import runs
from tests.support.runs import column

LAUNCH = runs.ROOT / "configs" / "launch"


@pytest.fixture
def launch(corpus, tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "srun").write_text('#!/bin/sh\nshift\nSLURM_NODEID=0 exec "$@"\n')
    (tools / "scontrol").write_text(f'#!/bin/sh\n[ "$1" = show ] && echo 127.0.0.1 || echo "$@" >> {tmp_path}/queue\n')
    for tool in tools.iterdir():
        tool.chmod(0o755)
    environment = {
        "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(runs.free_port()),
        "SLURM_JOB_ID": "42",
        "SLURM_JOB_NODELIST": "here",
        "SLURM_JOB_NUM_NODES": "1",
        "RANKS": "1",
    }

    def launch(script, settings=None, **variables):
        arguments = "bert-tiny", corpus.path, tmp_path / "my run", *runs.overrides(**(settings or {}))
        return runs.start(LAUNCH / script, *arguments, **environment | variables)

    return launch


def test_slurms_warning_stops_all_ranks_and_requeues_but_an_error_does_not(launch, tmp_path):
    run, endless = tmp_path / "my run", {"train__steps": 10**6}
    job = launch("slurm.sbatch", endless, RANKS="2")
    runs.wait_for_a_step(run, job)
    job.send_signal(signal.SIGUSR1)
    runs.finish(job)
    assert (tmp_path / "queue").read_text() == "requeue 42\n"
    assert (run / "checkpoints" / f"step-{len(column(run, 'loss')):08d}").is_dir()
    assert not (run / "STOP").exists()

    refused = runs.finish(launch("slurm.sbatch", endless | {"seed": 1}, RANKS="2"), status=1)
    assert refused.stderr.count("other settings") == 1
    assert (run / "status").read_text() == "stopped\n"
    assert (tmp_path / "queue").read_text() == "requeue 42\n"


def test_a_finished_job_is_not_requeued(launch, tmp_path):
    runs.finish(launch("slurm.sbatch"))
    assert (tmp_path / "my run" / "status").read_text() == "finished\n"
    assert not (tmp_path / "queue").exists()
    assert not list(tmp_path.glob("my run/status-*"))


@pytest.mark.parametrize(("own", "shared"), [("stopped", "running"), ("finished", "stopped")])
def test_a_job_is_requeued_by_its_own_status_and_not_by_another_jobs(own, shared, launch, tmp_path):
    (tmp_path / "my run").mkdir()
    (tmp_path / "my run" / "status").write_text(shared)
    (tmp_path / "bin" / "srun").write_text(f'#!/bin/sh\necho {own} > "$PARIBUS_STATUS_FILE"\n')
    runs.finish(launch("slurm.sbatch"))
    assert (tmp_path / "queue").exists() == (own == "stopped")


def test_sigterm_to_torchrun_saves_on_all_ranks(launch, tmp_path):
    run, job = tmp_path / "my run", launch("node.sh", {"train__steps": 10**6}, RANKS="2")
    runs.wait_for_a_step(run, job)
    job.terminate()
    job.communicate(timeout=300)
    assert (run / "status").read_text() == "stopped\n"
    assert (run / "checkpoints" / f"step-{len(column(run, 'loss')):08d}").is_dir()


def test_two_nodes_continue_a_run_with_fewer_rows_than_ranks(launch, corpus, tmp_path):
    options = {"objective": "l2r", "train__batch_size": 1, "runtime__validation_sequences": 1}
    runs.run_here(corpus, tmp_path / "alone", **options)
    runs.run_here(corpus, tmp_path / "my run", runtime__time_limit=1e-9, **options)
    for node in [launch("nodes.sh", options, NODES="2", NODE_RANK=rank) for rank in "01"]:
        assert runs.finish(node).stdout == ""
    assert '"ranks": 2' in (tmp_path / "my run" / "run.json").read_text()
    runs.assert_same_curves(tmp_path / "my run", tmp_path / "alone")


def test_the_job_asks_for_memory_for_each_of_its_ranks():
    header = (LAUNCH / "slurm.sbatch").read_text().partition("\nset ")[0]  # sbatch reads up to the first command
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", header, re.MULTILINE))
    assert int(options["mem"].removesuffix("G")) >= 8 * int(options["gpus-per-node"])
