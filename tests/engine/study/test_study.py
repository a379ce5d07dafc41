"""Studies that run: alone, killed, shared between jobs, and under torchrun."""

import json
import shutil
import zipfile

import pytest

from paribus.data.tasks.catalog import GLUE
from paribus.engine.audit.factors import history_of
from paribus.engine.core.exceptions import Diverged, UserError
from paribus.engine.device.world import World, pick_device
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.study.estimate import Estimator
from paribus.engine.study.units import Finetuning
from paribus.engine.train.step import Trainer
from tests.support import runs
from tests.support.corpus import json_lines, make_documents, write_vocab
from tests.support.faults import KILLED, fork, forked, forked_ranks
from tests.support.studies import FINETUNE, SYSTEMS, report_files, sheet, write_study

ONE_RUN = FINETUNE | {"seed": 1}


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
    assert "diverged or failed for: mlm, optim.lr=1e+30" in (tmp_path / "out" / "report" / "report.md").read_text()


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
