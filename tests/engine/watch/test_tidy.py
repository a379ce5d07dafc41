import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from paribus.engine.core.exceptions import UserError
from paribus.engine.watch.tidying import Clutter
from tests.support.studies import report_files
from tests.support.watching import OUT, command, edit_study, files_in, study

pytestmark = pytest.mark.usefixtures("stored")


def units():
    return {path.name for path in OUT.glob("units/[!.]*")}


def moments(folder=OUT):
    return sorted(int(path.parent.name[5:]) for path in folder.rglob("optimizer.safetensors"))


def test_a_tidied_study_reports_the_same_and_trains_nothing(steps):
    released = units()
    study("seed=5", "--tasks", "none")
    strays = units() - released
    edit_study("L2R: {}", "L2R: {}\n  Two: {ensemble: [L2R, {seed: +1}]}")
    study("finetune.seed=1,3", only=None)  # its first grid takes over a run of the released one
    kept, report, before = units() - strays, report_files(OUT), files_in(OUT)
    assert released < kept
    assert any(name.startswith("ensemble") for name in kept)

    shown = command("tidy", OUT)
    assert files_in(OUT) == before
    assert all(name in shown for name in strays)
    assert shown.index("finetune.seed=1,3") < shown.index("--tasks none seed=5") < shown.index("no longer planned: L2R")
    command("tidy", OUT, "--yes")
    assert (units(), moments()) == (kept, [])
    assert "nothing to remove" in command("tidy", OUT)
    steps.clear()
    study("finetune.seed=1,3", only=None)
    assert (steps, report_files(OUT), units()) == ([], report, kept)


@pytest.mark.parametrize("schedule", ["constant", "wsd"])
def test_a_branch_keeps_the_optimizer_file_that_it_goes_on_from(schedule, steps):
    edit_study("tune: {rates: [0.1, 0.01], steps: 1}", "vary: {train.steps: [5, 3]}")
    options = "--tasks", "none", f"optim.schedule={schedule}", "optim.warmup=1"
    (leader, _), is_wsd = study(*options, "--dry-run").splitlines()[2:4], schedule == "wsd"
    study(*options, only=leader.split()[0])
    assert "an unfinished branch needs it" in command("tidy", OUT, "--yes")
    assert moments() == [2] + [4] * is_wsd
    steps.clear()
    study(*options)
    command("tidy", OUT, "--yes")
    assert (len(steps), moments()) == (1, [4] * is_wsd)  # from which a longer run would go on


def test_without_a_plan_no_unit_goes_and_nothing_of_an_unfinished_study_or_run():
    (moment := next(OUT.glob("units/pretrain-*/checkpoints/*")) / "optimizer.safetensors").touch()
    before = units()
    (OUT / "status").write_text("stopped\n")
    for folder in (OUT, "run", "grid"):
        assert "nothing to remove" in command("tidy", folder, "--yes")
    (OUT / "status").write_text("finished\n")
    command("tidy", OUT, "--yes")
    assert (units(), moment.exists()) == (before, False)
    command("pretrain", "recipe.yaml", "--data", "corpus", "--out", "run")
    command("tidy", "run", "--yes")
    assert moments(Path("run")) == []


def test_links_the_users_files_a_parent_and_units_that_no_plan_has_seen_stay():
    (grid,), (model,), (trial, other) = (sorted(OUT.glob(f"units/{kind}-*")) for kind in ("glue", "pretrain", "tune"))
    grid.symlink_to(grid.rename("elsewhere").resolve())
    (other / ".data").symlink_to(Path("corpus").resolve())
    (OUT / "units" / "notes").mkdir()
    (trial / "notes.md").touch()
    copies = [shutil.copytree("corpus", OUT / name) for name in ("corpus", "corpora/0123456789")]
    edit_study("  model: {layers: 1, hidden: 4, heads: 1, positions: 8}\n", "")
    study("--tasks", "none", f"init={model}", "optim.lr=0.1")
    late = shutil.copytree(trial, trial.with_name("tune-l2r-0123456789"))
    outside, before = files_in("elsewhere") | files_in("corpus"), units()
    command("tidy", OUT, "--yes")
    assert (before - units(), [copy.exists() for copy in copies]) == ({other.name}, [True, False])
    assert (late.exists(), files_in("elsewhere") | files_in("corpus")) == (True, outside)
    with pytest.raises(UserError, match="Tidy its study"):
        command("tidy", model)


def test_a_command_that_is_refused_only_reports_or_is_unfinished_condemns_no_unit():
    study()
    before, plan = units(), (OUT / "plan.json").read_text()
    with pytest.raises(UserError, match="Keep that"):
        study("train.precision=bf16", "seed=5")
    study("--tasks", "none", only="report")
    assert (OUT / "plan.json").read_text() == plan
    study("optim.weight_decay=0.5", only="tune-*")
    assert "until the last one has finished" in command("tidy", OUT, "--yes")
    assert before < units()


def test_it_refuses_while_a_job_runs_and_once_the_list_is_out_of_date():
    study("--tasks", "none")
    (OUT / "corpus").mkdir()
    for lock in (".job-a.lock", "corpus/.prepare.lock"):
        with FileLock(OUT / lock), pytest.raises(UserError, match="is running"):
            command("tidy", OUT, "--yes")
    clutter, before = Clutter.of(OUT), units()
    study()
    with pytest.raises(UserError, match="has changed"):
        clutter.remove()
    assert units() == before


@pytest.mark.parametrize(("answer", "left"), [("\n", 4), ("", 4), ("y\n", 3)])
def test_a_terminal_is_asked(answer, left, monkeypatch):
    study("--tasks", "none")
    monkeypatch.setattr(sys.modules["paribus.engine.cli.tidy"], "_is_at_terminal", lambda: True)
    command("tidy", OUT, input=answer)
    assert len(units()) == left
