"""Studies that run: alone, killed, shared between jobs, and under torchrun."""

import json
import re
import shutil
import zipfile

import pytest
from typer.testing import CliRunner

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import describe
from paribus.data.tasks.catalog import GLUE
from paribus.engine.audit.factors import history_of
from paribus.engine.cli import app
from paribus.engine.core.exceptions import Diverged, UserError
from paribus.engine.device.world import World, pick_device
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.runs.shared_status import job_in
from paribus.engine.study.estimate import Estimator
from paribus.engine.study.evaluations import Finetuning
from paribus.engine.study.study_folder import Folder
from paribus.engine.train.step import Trainer
from tests.support import runs
from tests.support.corpus import json_lines, make_documents, write_vocab
from tests.support.faults import KILLED, fork, forked, forked_ranks
from tests.support.studies import FINETUNE, ONE_RUN, SYSTEMS, report_files, sheet, write_study


@pytest.fixture
def steps(monkeypatch):
    """An entry for each training step."""
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: taken.append(None) or step(*arguments))
    return taken


@pytest.fixture
def out(finished_study, tmp_path):
    return shutil.copytree(finished_study, tmp_path / "out")


def test_killed_again_and_again_it_gives_the_same_report(studies, study_file, finished_study, tmp_path):
    arguments = "study", study_file, "--out", tmp_path, *studies.arguments
    for fault in ("kill-at-write:2", "kill:4", "kill-at-write:40", "kill:20", "kill-at-write:70"):
        forked(*arguments, fault=fault, status=KILLED)
    assert "Run the same command" in forked(*arguments, fault="sigterm:10", status=75).output
    assert (tmp_path / "status").read_text() == "stopped\n"
    forked(*arguments)
    assert (tmp_path / "status").read_text() == "finished\n"
    assert report_files(tmp_path) == report_files(finished_study)


def test_three_killed_ranks_give_the_same_report_in_fp16(studies, tmp_path):
    file = write_study(tmp_path, systems={"L2R": SYSTEMS["L2R"]}, tasks="stsb", finetune=FINETUNE | {"seed": [1, 2, 3]})

    def run(name, fault=""):
        options = *studies.arguments, "train.precision=fp16", "finetune.train.precision=fp16"
        return {
            ended.status for ended in forked_ranks(3, "study", file, "--out", tmp_path / name, *options, fault=fault)
        }

    # The first kill falls in pre-training, and the second in fine-tuning.
    assert (run("broken", "kill:4"), run("broken", "kill:9")) == ({KILLED}, {KILLED})
    assert (run("broken"), run("whole")) == ({0}, {0})
    assert report_files(tmp_path / "broken") == report_files(tmp_path / "whole")


def test_jobs_share_a_study(studies, study_file, finished_study, tmp_path):
    ends = [wait() for wait in [fork("study", study_file, "--out", tmp_path, *studies.arguments) for _ in range(2)]]
    assert [ended.status for ended in ends] == [0, 0], ends
    output = ends[0].output + ends[1].output
    assert (output.count("Finished "), output.count("-batch16-")) == (3, 4 * 2 * 2)
    assert report_files(tmp_path) == report_files(finished_study)


def test_adding_a_system_or_a_seed_reuses_what_is_done(studies, study_file, out, steps, tmp_path):
    for checkpoints in out.glob("units/pretrain-mlm-*/checkpoints"):
        shutil.rmtree(checkpoints)
    before = sheet(out, "compute")
    studies.run(study_file, out)
    assert (steps, sheet(out, "compute")) == ([], before)

    systems = {"L2R": SYSTEMS["L2R"], "Two": {"ensemble": ["L2R", {"objective": "l2r", "seed": "+1"}]}}
    studies.run(write_study(tmp_path, systems=systems, tasks="rte"), out, "finetune.seed=1,2,3")
    assert len(steps) == 6 + (1 + 3) * 8
    assert [(row["system"], row["seeds"]) for row in sheet(out, "scores")[::2]] == [("L2R", "3"), ("Two", "3")]


def test_a_grid_that_loses_values_keeps_the_runs_that_it_still_has(studies, out, steps, tmp_path):
    file = write_study(tmp_path, systems={"L2R": SYSTEMS["L2R"]}, tasks="rte")
    for seeds, new_steps in [("1,2", 0), ("1,3", 8), ("1,3", 0), ("1,2", 0)]:
        steps.clear()
        assert studies.run(file, out, f"finetune.seed={seeds}") == "finished"
        assert len(steps) == new_steps
        assert sheet(out, "scores")[0]["seeds"] == "2"


def test_a_unit_a_job_and_a_report_of_what_is_there(studies, study_file, steps, tmp_path):
    with pytest.raises(UserError, match=r"needs pretrain-l2r-\w+, which is unfinished"):
        studies.run(study_file, tmp_path, only=["glue-l2r-rte-*"])
    with pytest.raises(UserError, match="no unit named 'l2r'"):
        studies.run(study_file, tmp_path, only=["l2r"])
    (name,) = (unit.path.name for unit in studies.plan(study_file, tmp_path).units if "pretrain-l2r" in unit.path.name)
    studies.run(study_file, tmp_path, only=[name])
    assert (len(steps), (tmp_path / "report").exists()) == (6, False)
    assert (tmp_path / "status").read_text() == "partial\n"
    studies.run(study_file, tmp_path, only=["glue-l2r-rte-*", "report"])
    assert [(row["system"], row["task"]) for row in sheet(tmp_path, "scores") if row["dev_mean"]] == [("L2R", "rte")]
    assert "Partial results: 1 of the tables' 10 cells" in (tmp_path / "report" / "report.md").read_text()


def test_a_dry_run_writes_nothing_and_foretells_the_real_cost(studies, study_file, finished_study, tmp_path, capsys):
    studies.run(study_file, tmp_path / "out", dry_run=True)
    listed, study = capsys.readouterr().out, studies.plan(study_file, finished_study)
    assert not (tmp_path / "out").exists()
    estimator = Estimator(study, World(pick_device("cpu")))
    for unit in study.units:
        cost = estimator.cost(unit)
        if isinstance(unit, Finetuning):
            done = [Grid(unit.path).facts(unit.splits.task.name, trial.name) for trial in unit.axes.trials()]
            real = sum(facts.tokens for facts in done), sum(facts.flops for facts in done)
        else:
            real = history_of(unit.path).position.tokens, history_of(unit.path).flops
            assert cost.disk == pytest.approx(sum(f.stat().st_size for f in unit.path.rglob("*.safetensors")), rel=0.5)
        assert (cost.tokens, cost.flops) == real
        assert [unit.path.name, "to", "do", f"{real[0]:,}"] in [line.split()[:4] for line in listed.splitlines()]


def test_precision_and_attention_are_chosen_once(studies, tmp_path):
    file, out = write_study(tmp_path, systems={"A": {}}, tasks="rte", finetune=ONE_RUN), tmp_path / "out"
    studies.run(file, out, "train.precision=fp16", "train.attention=sdpa", only=["pretrain-*"])
    studies.run(file, out, "train.precision=auto")
    train = Grid(next(out.glob("units/glue-*"))).record().searches[0].settings.train
    assert (train.precision, train.attention) == ("fp16", "sdpa")
    with pytest.raises(UserError, match=r"runs with train\.precision=fp16"):
        studies.run(file, out)


def test_a_stop_file_counts_only_when_it_is_touched(studies, tmp_path):
    file, out = write_study(tmp_path, systems={"A": {}}, tasks="rte", finetune=ONE_RUN), tmp_path / "out"
    job = fork("study", file, "--out", out, *studies.arguments, "train.steps=1e6")
    try:
        runs.wait_for(lambda: list(out.glob("units/*/metrics.jsonl")))
    finally:
        (out / "STOP").touch()
    assert job().status == 75
    assert studies.run(file, out) == "finished"


def test_a_diverged_model_fails_the_study_but_not_the_other_systems(studies, tmp_path):
    file = write_study(tmp_path, systems={"Bad": {"optim.lr": 1e30}, "Good": {}}, tasks="rte", finetune=ONE_RUN)
    with pytest.raises(Diverged, match="pretrain-mlm"):
        studies.run(file, tmp_path / "out")
    assert {row["system"] for row in sheet(tmp_path / "out", "scores") if row["dev_mean"]} == {"Good"}
    assert (tmp_path / "out" / "status").read_text() == "failed\n"
    assert "diverged or failed for Bad." in (tmp_path / "out" / "report" / "report.md").read_text()


def test_each_system_gets_its_zip(studies, tmp_path, monkeypatch):
    for task in GLUE.values():
        for split in task.official_rows:
            monkeypatch.setitem(task.official_rows, split, 64)
    systems = {"A": {}, "A + B": {"ensemble": ["A", {"train.steps": 0}]}}
    studies.run(write_study(tmp_path, systems=systems, tasks=EIGHT, finetune=ONE_RUN), tmp_path / "out")
    for name in ("a.zip", "a-b.zip"):
        with zipfile.ZipFile(tmp_path / "out" / "submissions" / name) as archive:
            assert len(archive.namelist()) == 11
    assert "over GLUE's eight tasks" in (tmp_path / "out" / "report" / "report.md").read_text()


def test_torchrun_tunes_rates_and_outlasts_the_time_out_of_its_collectives(glue, tmp_path):
    (tmp_path / "text.jsonl").write_text(json_lines(make_documents()))
    corpus = {"inputs": "text.jsonl", "tokenizer": write_vocab(tmp_path / "vocab.txt").name, "validation": 0.1}
    keys = {"vary": {"objective": ["mlm", "l2r"]}, "tune": {"rates": [1e-9, 1e-2, 1e30], "steps": 6}, "corpus": corpus}
    file, out = write_study(tmp_path, systems=None, tasks="rte", finetune=ONE_RUN, **keys), tmp_path / "out"
    command = *runs.torchrun(2), "tests.support.faults", "study", file, "--out", out, "--glue", glue
    assert runs.finish(runs.start(*command, FAULT="slow:6")).stdout.count("Pre-training: All else is equal") == 1

    for run in out.glob("units/pretrain-*"):
        record = json.loads((run / "run.json").read_text())
        untrained, learnt, diverged = record["rate_search"]["losses"]
        assert (learnt < untrained, diverged, record["settings"]["optim"]["lr"]) == (True, None, 1e-2)
        assert record["launches"][0]["ranks"] == 2
    assert all(row["dev_mean"] for row in sheet(out, "scores"))


def test_the_demo_needs_nothing_and_says_that_its_tasks_are_generated(tmp_path):
    small = "train.steps=2", "finetune.train.max_rows=8", "finetune.seed=1", "model.hidden=32", "model.layers=1"
    ended = fork("study", "demo", "--out", tmp_path, *small, HF_HUB_OFFLINE="1")()
    assert ended.status == 0, ended.output
    assert ended.output.count("All else is equal") == 2
    assert "A program generated these tasks" in (tmp_path / "report" / "report.html").read_text()
    assert len(sheet(tmp_path, "scores")) == 6 * 4


def test_a_model_whose_last_checkpoint_is_lost_is_trained_again(studies, tmp_path):
    file = write_study(tmp_path, systems={"L2R": SYSTEMS["L2R"]}, tasks=["rte"], finetune=ONE_RUN)
    out = tmp_path / "out"
    assert studies.run(file, out, "runtime.time_limit=1e-9") == "stopped"
    studies.run(file, out, only=["pretrain-*"])
    (weights,) = out.glob("units/pretrain-*/checkpoints/step-00000006/model.safetensors")
    weights.write_bytes(b"")
    with pytest.raises(UserError, match="Run the study again"):
        studies.run(file, out)
    assert studies.run(file, out) == "finished"
    (grid,) = out.glob("units/glue-*")
    assert Grid(grid).record().searches[0].origin.histories[0].position.step == 6


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda folder: next(folder.glob("*/model.*")).write_bytes(b"")])
def test_the_advice_for_a_model_with_no_checkpoint_left_works(lose, studies, tmp_path):
    file, out = write_study(tmp_path, systems={"A": {}}, tasks="rte", finetune=ONE_RUN), tmp_path / "out"
    studies.run(file, out, "runtime.keep_checkpoints=1", only=["pretrain-*"])
    (model,) = out.glob("units/pretrain-*")
    lose(model / "checkpoints")
    with pytest.raises(UserError, match=f"or move {model} away to train it anew"):
        studies.run(file, out)
    model.rename(tmp_path / "away")
    assert studies.run(file, out) == "finished"


def test_a_grid_takes_no_runs_of_weights_that_were_since_trained_anew(studies, out, steps, tmp_path):
    file = write_study(tmp_path, systems={"L2R": SYSTEMS["L2R"]}, tasks="rte")
    (model,), (grid,) = out.glob("units/pretrain-l2r-*"), out.glob("units/glue-l2r-rte-*")
    shutil.rmtree(model)
    studies.run(file, out, "runtime.micro_batch_size=2", only=["pretrain-*"])  # other rounding
    with pytest.raises(UserError, match=f"Move {grid} away"):
        studies.run(file, out, "finetune.seed=1,2,3")
    steps.clear()
    studies.run(file, out, "finetune.seed=1", only=["glue-*"])
    assert len(steps) == 8


def test_a_study_shows_what_prepare_says_and_its_report_keeps_the_warnings(studies, tmp_path, capsys):
    records = json_lines(make_documents()) + '{"body": "lost"}\n' * 35 + json.dumps({"text": "ж щ ю. " * 500})
    (tmp_path / "text.jsonl").write_text(records)
    corpus = {"inputs": "text.jsonl", "tokenizer": write_vocab(tmp_path / "vocab.txt").name, "validation": 1e-4}
    file, out = write_study(tmp_path, systems={"A": {"train.steps": 0}}, tasks=[], corpus=corpus), tmp_path / "out"
    studies.run(file, out, data=[])
    prepared, report = Corpus.open(out / "corpus"), (out / "report" / "report.md").read_text()
    assert f"{describe(prepared)}\nThe options above are those of `paribus prepare`" in capsys.readouterr().err
    assert re.search(r"^> text.jsonl: \d+% of tokens are unknown", report, re.MULTILINE)
    assert re.search(r"^> The corpus: validation has [\d.]+% of the tokens", report, re.MULTILINE)
    assert re.search(r"skipped.*: 35", report)
    assert f"{sum(shard.tokens for shard in prepared.shards('train')):,} tokens for training" in report
    assert str(tmp_path) not in report


def test_a_study_may_only_pre_train_and_gain_its_tasks_later(studies, steps, tmp_path, capsys):
    systems = {name: SYSTEMS[name] for name in ("L2R", "R2L", "L2R + R2L")}
    file, out = write_study(tmp_path, systems=systems, tasks=[], finetune=ONE_RUN), tmp_path / "out"
    studies.run(file, out, glue=None, only=["pretrain-l2r-*", "report"])
    assert "Partial results: 1 of 2 models" in capsys.readouterr().out
    assert studies.run(file, out, glue=None) == "finished"
    shown, report = capsys.readouterr().out, (out / "report" / "report.md").read_text()
    for model in out.glob("units/pretrain-*"):
        loss = f"{runs.column(model, 'validation_loss')[-1]:.4f}"
        assert loss in shown
        assert loss in report
    assert re.findall("^## (.*)", report, re.MULTILINE) == ["Pre-training", "Data", "Compute", "Audit"]
    assert ("Pre-training: All else is equal" in shown, sheet(out, "scores"), len(steps)) == (True, [], 2 * 6)

    studies.run(file, out, tasks=["rte"], only=["glue-l2r-*"])
    assert len(steps) == 2 * 6 + 8
    shutil.rmtree(next(out.glob("units/pretrain-r2l-*/checkpoints")))
    studies.run(file, out, tasks=["none"])
    assert "since their checkpoints are gone: R2L." in capsys.readouterr().out


def test_a_model_that_blew_up_says_so_last_and_heads_the_report(studies, tmp_path, capsys):
    file = write_study(tmp_path, systems={"Bad": {"optim.lr": 3}, "Good": {}}, tasks="none")
    studies.run(file, tmp_path / "out")
    ends = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Finished")]
    assert ["far above" in line for line in ends] == [True, False]
    top = (tmp_path / "out" / "report" / "report.md").read_text().split("## ")[0]
    assert re.findall("^> (.*): .*far above", top, re.MULTILINE) == ["Bad"]


def test_each_job_has_its_own_status_and_the_last_to_end_gives_the_studys(studies, tmp_path, monkeypatch):
    file, out = write_study(tmp_path, systems={"A": {}}, tasks=[]), tmp_path / "out"
    (folder := Folder(out)).claim()
    (out / ".job-killed.lock").touch()
    monkeypatch.setenv("PARIBUS_STATUS_FILE", str(own := tmp_path / "new" / "own"))
    with job_in(out, folder.lock(), lambda: "partial", lambda: False):
        command = "study", file, "--out", out, *studies.arguments, "runtime.time_limit=1e-9"
        assert CliRunner().invoke(app, list(map(str, command))).exit_code == 75
        assert (own.read_text(), (out / "status").read_text()) == ("stopped\n", "running\n")
    assert ((out / "status").read_text(), list(out.glob(".job-*"))) == ("partial\n", [])
