import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from paribus.engine.cli import main
from paribus.engine.train.step import Trainer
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


@pytest.mark.parametrize(
    ("command", "limit", "path"),
    [
        ("export {run} --out {new}", 20_000, "{new}"),
        ("export {run} --out {new}", 100, "{new}"),
        ("{pretrain}", 100, "{new}/run.json"),
        ("{pretrain}", 20_000, "{new}/checkpoints/step-00000006"),
        ("{pretrain} train.steps=500", 20_000, "{new}/metrics.jsonl"),
    ],
)
def test_a_full_disk_names_what_it_refused(command, limit, path, corpus, finished_run, tmp_path, monkeypatch, capsys):
    names = {"run": finished_run, "new": tmp_path / "new"}
    names["pretrain"] = " ".join(map(str, pretrain_arguments(corpus, names["new"], model__layers=1)))
    monkeypatch.setattr(sys, "argv", ["paribus", *command.format(**names).split()])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(SystemExit) as exit_:
            main()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert exit_.value.code == 1
    assert f"Cannot write {path.format(**names)}: " in last_line
    assert "File too large" in last_line
    assert "run the same command again" in last_line


def test_a_run_outlives_a_full_disk_under_its_log(corpus, tmp_path, monkeypatch):
    step = Trainer.step
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(Trainer, "step", lambda *given: monkeypatch.setattr(sys, "stderr", full) or step(*given))
        assert runs.run_here(corpus, tmp_path) == "finished"
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("command", "message"),
    [("pretrain bert-tiny --out run", "Missing option '--data'"), ("pretrain rank-{rank} --data a --out b", "rank-0")],
)
def test_ranks_print_each_error_once(command, message, tmp_path, monkeypatch, capsys):
    for rank in (2, 0, 1):
        variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 3}
        for name, value in (variables | {"TORCHELASTIC_ERROR_FILE": tmp_path / str(rank) / "error.json"}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(sys, "argv", ["paribus", *command.format(rank=rank // 2).split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert exit_.value.code == 2
    said = capsys.readouterr().err
    assert (said.count(message), said.lower().count("error: ")) == (1, 1 + ("{rank}" in command))
