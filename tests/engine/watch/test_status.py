import json
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from paribus.engine.core.exceptions import Diverged, TrainingError, UserError
from paribus.engine.finetune.grid.grid import GridRecord
from paribus.engine.runs import run_log
from paribus.engine.runs.record import Record
from paribus.engine.train.step import Trainer
from paribus.engine.watch.unit_states import GridOutline, RunOutline
from tests.support.watching import OUT, command, edit_study, files_in, state, study

pytestmark = pytest.mark.usefixtures("stored")

PRETRAIN = "pretrain", "recipe.yaml", "--data", "corpus", "--out", "new"


def column(key, folder=OUT):
    return [unit[key] for unit in state(folder)["units"]]


def test_it_reads_what_the_first_release_wrote_and_writes_nothing():
    before, run = files_in("."), state("run")
    assert (run["state"], run["step"], run["total"], run["tokens_per_s"]) == ("stopped", 1, 4, 100.3)
    assert run["seconds_left"] == pytest.approx(3 * 12 / 100.3)
    assert (column("name", "grid"), column("done", "grid"), state("grid")["state"]) == (["pets"], [2], "finished")
    assert (column("kind"), set(column("state"))) == (["trial", "trial", "run", "grid"], {"finished"})
    assert "only the units that have begun" in command("status", OUT)
    assert files_in(".") == before
    for folder, message in [("corpus", "holds no run.json"), ("absent", "is not a folder")]:
        with pytest.raises(UserError, match=message):
            state(folder)


def test_it_reads_every_version_that_the_engine_writes():
    versions = [model.model_fields["version"].default for model in (RunOutline, GridOutline, GridRecord)]
    assert versions == [Record.newest, versions[2], versions[1]]


@pytest.mark.parametrize(("folder", "lock"), [("run", ".lock"), ("grid", ".job-a.lock"), (OUT, ".job-a.lock")])
def test_running_is_believed_only_while_a_lock_is_held(folder, lock):
    Path(folder, "status").write_text("running\n")
    with FileLock(Path(folder, lock)):
        assert state(folder)["state"] == "running"
    assert state(folder)["state"] == "killed"
    Path(folder, ".host").write_text("another-machine")
    assert "It began on another-machine" in command("status", folder)
    for path in Path(folder).rglob("*"):
        os.utime(path, (0, 0))
    assert state(folder)["state"] == "killed"


def test_a_run_says_why_it_failed_until_it_goes_on(monkeypatch):
    def fail(*_):
        raise TrainingError("Out of \x1b[2J memory.")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", fail)
        with pytest.raises(TrainingError):
            command(*PRETRAIN)
    assert "failed, 0/4 steps\n\nerror: The run failed after step 0. Out of [2J memory." in command("status", "new")
    command(*PRETRAIN, "runtime.time_limit=1e-9", status=75)
    assert (state("new")["state"], state("new")["error"]) == ("stopped", None)


def test_a_long_log_is_sampled_and_still_shows_a_blow_up(monkeypatch):
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["train"]["steps"] = 30_000
    Path("run/run.json").write_text(json.dumps(record))
    losses = ((step, 2.0 if step > 9000 else 1.0) for step in range(1, 20_001))
    lines = (json.dumps({"step": step, "loss": loss, "tokens": 10 * step, "tokens_per_s": 5}) for step, loss in losses)
    Path("run/metrics.jsonl").write_text("\n".join(lines) + '\n{"step": 20001, "lo')
    assert len(run_log.sample_log(Path("run"))) < 2000
    monkeypatch.setattr(run_log, "read_log", None)
    run = state("run")
    assert (run["step"], run["done"], run["seconds_left"]) == (20_000, 1, 29_999 * 2)  # from its checkpoint
    assert "warning: its training loss fell to 1.00" in command("status", "run")


def test_a_study_shows_its_units_as_they_run_and_times_those_to_come_by_their_like(monkeypatch):
    edit_study("L2R: {}", "L2R: {}\n  Twin: {seed: 1}")
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: seen.append(state()) or step(*arguments))
    assert "Unit 4 of 6, pretrain-l2r-" in study()

    first, (*_, model, twin, grid, twins_grid) = seen[0], seen[0]["units"]
    assert (first["state"], first["done"], first["total"]) == ("running", 4, 6)
    assert [(unit["description"], unit["state"]) for unit in (twin, twins_grid)] == [
        ("Twin", "running"),
        ("Twin on pets", "waiting"),
    ]
    assert first["seconds_left"] == pytest.approx(2 * model["seconds_each"] + 2 * grid["seconds_each"])
    assert [(unit["state"], unit["done"]) for unit in seen[-1]["units"][-2:]] == [("finished", 2), ("running", 1)]
    assert (state()["state"], state()["seconds_left"]) == ("finished", 0)

    study("finetune.seed=1,2,3", "train.batch_size=3", only="tune-*")
    assert (state()["state"], state()["seconds_left"]) == ("partial", None)
    assert "not known for 2 units" in state()["note"]
    assert "6 other units" in state()["note"]


def test_a_grid_that_is_to_grow_is_not_finished():
    study("finetune.seed=1,2,3", only="tune-*")
    assert [(unit["state"], unit["done"], unit["total"]) for unit in state()["units"][-1:]] == [("waiting", 2, 3)]


def test_a_unit_that_fails_before_it_has_a_folder_says_why_and_one_that_is_damaged_hides_no_other():
    for folder in [*OUT.glob("units/pretrain-*"), *OUT.glob("units/glue-*")]:
        shutil.rmtree(folder)
    for outcome in OUT.glob("units/*/trial.json"):
        outcome.write_text(json.dumps(json.loads(outcome.read_text()) | {"validation_loss": None}))
    with pytest.raises(Diverged):
        study()
    (OUT / "units" / column("name")[0] / "run.json").write_text("{")
    assert column("state") == ["unreadable", "finished", "failed", "blocked"]
    shown = command("status", OUT)
    assert shown.count("error: Every trial rate of l2r diverged") == shown.count("Every trial") == 1
    assert f"To go on: cd {Path.cwd()} && paribus study study/study.yaml --out study/out --data corpus\n" in shown


def test_the_scoring_of_pairs_is_timed():
    Path("order.csv").write_text("good,bad\nthe cat sat.,cat the sat.\nthe dog ran.,ran dog the.\n")
    study("--pairs", "order.csv")
    unit, stored = state()["units"][-1], json.loads(next(OUT.glob("units/pairs-*/pairs.json")).read_text())
    assert (unit["state"], unit["done"], unit["seconds_each"]) == ("finished", 2, stored["seconds"] / 2)


def test_a_run_that_failed_before_its_first_step_says_why(monkeypatch):
    def fail(*_):
        raise TrainingError("No room for the model.")

    monkeypatch.setattr("paribus.engine.train.job.build_trainer", fail)
    with pytest.raises(TrainingError):
        command("pretrain", "recipe.yaml", "--data", "corpus", "--out", "early")
    assert (state("early")["state"], state("early")["error"]) == ("failed", "No room for the model.")


def test_a_study_that_ran_on_several_ranks_says_so(monkeypatch):
    monkeypatch.setattr("paribus.engine.study.keeping.ranks", lambda: 8)
    study("seed=5", "optim.weight_decay=0.5", only="tune-*")
    assert "It ran on 8 ranks" in command("status", OUT)
