import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from paribus.engine.cli import main
from tests.support import runs
from tests.support.runs import column, paribus, pretrain_arguments


def test_the_main_job(corpus, tmp_path):
    trained = paribus(*pretrain_arguments(corpus, tmp_path / "run", objective="r2l"))
    assert trained.stdout == ""
    assert "step 6/6  loss " in trained.stderr
    assert "\x1b" not in trained.stderr

    paribus("export", tmp_path / "run", "--out", tmp_path / "export")
    result = json.loads(paribus("evaluate", tmp_path / "export", "--data", corpus.path, "--json").stdout)
    assert result["objective"] == "r2l"
    assert result["loss"] == pytest.approx(column(tmp_path / "run", "validation_loss")[0])


def test_a_run_outlives_the_reader_of_its_log(corpus, tmp_path):
    process = runs.start(sys.executable, "-m", "paribus", *pretrain_arguments(corpus, tmp_path, train__steps=40))
    runs.wait_for_a_step(tmp_path, process)
    process.stderr.close()
    assert process.wait(timeout=300) == 0
    assert len(column(tmp_path, "loss")) == 40


def test_a_terminal_gets_a_bar(corpus, tmp_path):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "paribus", *map(str, pretrain_arguments(corpus, tmp_path))]
    subprocess.run(command, stderr=terminal, env=runs.environment(TERM="xterm", COLUMNS="100"), check=True, timeout=300)
    shown = b""
    while b"Finished" not in shown:
        shown += os.read(reader, 1 << 16)
    assert "━" in shown.decode()
    assert "tokens/s  0:00:00 left" in shown.decode()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits_with_its_own_status(number, corpus, tmp_path):
    process = runs.start(sys.executable, "-m", "paribus", *pretrain_arguments(corpus, tmp_path, train__steps=10**6))
    runs.wait_for_a_step(tmp_path, process)
    process.send_signal(number)
    assert "Run the same command to go on" in runs.finish(process, status=75).stderr
    assert (tmp_path / "checkpoints" / f"step-{len(column(tmp_path, 'loss')):08d}").is_dir()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("pretrain bert-tiny --data {corpus} --out {new} optim.rl=1", 2, "nearest is optim.lr"),
        ("pretrain bert-tiny --data {new} --out {new}", 2, "does not exist"),
        ("pretrain bert-tiny --data {corpus} --out {corpus}/manifest.json/run", 2, "Not a directory"),
        ("pretrain bert-tiny --data {corpus} --out {new} init={corpus}", 2, "has no config.json"),
        ("pretrain bert-tiny --data {corpus} --out {new} runtime.backend=cpu train.precision=fp16", 2, "cpu backend"),
        ("pretrain bert-tiny --data {corpus} --out {new} optim.lr=1e30 train.precision=fp32", 1, "has diverged"),
        ("evaluate {run} --data {corpus} --seq-len 500", 2, "--seq-len is 500"),
        ("export {new} --out {new}", 2, "does not exist"),
        ("export {run} --out {corpus}", 2, "not empty"),
    ],
)
def test_errors_are_one_short_message(command, status, message, corpus, finished_run, tmp_path, monkeypatch, capsys):
    arguments = command.format(corpus=corpus.path, run=finished_run, new=tmp_path / "new").split()
    monkeypatch.setattr(sys, "argv", ["paribus", *arguments])
    with pytest.raises(SystemExit) as exit_:
        main()
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert exit_.value.code == status
    assert last_line.startswith("error: ")
    assert message in last_line
