"""What a run keeps of the model that it starts from."""

import shutil

import pytest
import torch

from paribus.data.tasks.catalog import find_task
from paribus.engine.audit.factors import factors_at, history_of
from paribus.engine.audit.verdicts import audit
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_members
from tests.support.runs import run_here, weights
from tests.support.studies import sheet, write_study
from tests.support.tasks import write_own_task

PARENTS = {
    "l2r": {"objective": "l2r"},
    "r2l": {"objective": "r2l"},
    "short": {"objective": "r2l", "train__steps": 2},
    "seed": {"objective": "r2l", "seed": 1},
}


@pytest.fixture(scope="module")
def family(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    for name, changes in PARENTS.items():
        run_here(corpus, folder / name, **changes)
        run_here(corpus, folder / f"of-{name}", init=folder / name, train__steps=1)
    run_here(corpus, folder / "of-nothing", train__steps=1)
    return folder


@pytest.fixture
def tuned_run(finished_run, tmp_path):
    task = find_task(str(write_own_task(tmp_path)))
    finetune(
        [str(finished_run)],
        task,
        tmp_path,
        tmp_path / "tuned",
        finetune_settings(["train.seq_len=32", "train.steps=2"]),
    )
    return tmp_path / "tuned"


def judged(folder, names, *vary):
    return audit({name: factors_at(folder / name) for name in names}, vary)


@pytest.mark.parametrize(
    ("children", "apart"),
    [
        (["of-l2r", "of-r2l"], "init, parent.objective"),
        (["of-r2l", "of-short"], "init, parent.train.steps"),
        (["of-r2l", "of-seed"], "init, parent.seed"),
        (["of-r2l", "of-nothing"], "init"),
    ],
)
def test_parents_may_differ_in_one_thing(children, apart, family):
    assert judged(family, children, "init").conclusion.endswith(f"factors, apart from {apart}.")
    assert "pretrain.init" in judged(family, children).confounds


def test_parents_that_differ_in_two_things_confound_until_both_are_declared(family):
    children = ["of-l2r", "of-short"]
    assert {"parent.objective", "parent.train.steps"} <= set(judged(family, children, "init").confounds)
    assert judged(family, children, "init", "objective").confounds == ["parent.train.steps", "parent.tokens"]
    assert judged(family, children, "init", "objective", "parent.train.steps").confounds == []


def test_that_a_parent_was_fine_tuned_is_one_such_thing(tuned_run, finished_run, family, corpus, tmp_path):
    for name, parent in {"of-tuned": tuned_run, "of-plain": finished_run, "of-l2r": family / "l2r"}.items():
        run_here(corpus, tmp_path / name, init=parent, train__steps=1)
    assert judged(tmp_path, ["of-tuned", "of-plain"], "init").conclusion.endswith("apart from init, parent.history.")
    assert {"parent.history", "parent.objective"} <= set(judged(tmp_path, ["of-tuned", "of-l2r"], "init").confounds)


def test_a_parent_without_a_record_is_a_confound_beside_another(family, corpus, tmp_path):
    write_huggingface(open_members(str(family / "l2r")), tmp_path / "export")
    run_here(corpus, child := tmp_path / "child", init=tmp_path / "export", train__steps=1)
    assert judged(family, [child, "of-short"], "init").confounds == ["pretrain.initial_weights"]
    assert judged(family, [child, "of-short"], "init", "initial_weights").confounds == []
    assert judged(family, [child, "of-nothing"], "init").confounds == []
    assert judged(family, [child, "of-l2r"]).confounds == []  # the same weights


@pytest.mark.parametrize("objective", ["mlm", "electra"])
def test_an_export_keeps_the_pooler_too(objective, tuned_run, corpus, tmp_path):
    run_here(corpus, tmp_path / "run", init=tuned_run, objective=objective, train__steps=0)
    write_huggingface(open_members(str(tmp_path / "run")), tmp_path / "export")
    kept = [
        [x for name, x in sorted(weights(path).items()) if "pooler" in name]
        for path in (tmp_path / "export", tuned_run)
    ]
    assert len(kept[0]) == 2
    torch.testing.assert_close(*kept, rtol=0, atol=0)


def test_grandparents_are_compared_and_charged_for(family, corpus, tmp_path):
    for name in ("l2r", "short"):
        run_here(corpus, tmp_path / name, init=family / f"of-{name}", train__steps=0)
    assert "parent-parent.objective" in judged(tmp_path, ["l2r", "short"], "init").confounds
    assert [each.position.step for each in history_of(tmp_path / "short").lineage()] == [0, 1, 2]


def test_a_study_charges_for_what_its_models_started_from(family, studies, tmp_path):
    systems = {name: {"init": str(family / name)} for name in ("l2r", "short")}
    settings = {"train.steps": 0, "train.seq_len": 48, "train.precision": "fp32", "runtime.device": "cpu"}
    studies.run(write_study(tmp_path, systems=systems, settings=settings, tasks=["rte"]), tmp_path / "out")
    costs = [
        (int(row["pretraining_tokens"]), float(row["pretraining_flops"])) for row in sheet(tmp_path / "out", "compute")
    ]
    assert costs == [
        (parent.position.tokens, parent.flops) for parent in (history_of(family / name) for name in systems)
    ]
    assert "Not all else is equal" in (tmp_path / "out" / "report" / "report.md").read_text(encoding="utf-8")


def test_the_parent_and_its_pooler_outlast_a_resumption_without_it(tuned_run, corpus, tmp_path):
    source, run = shutil.copytree(tuned_run, tmp_path / "source"), tmp_path / "run"
    pooler = {name: weight.clone() for name, weight in weights(source).items() if name.startswith("pooler.")}
    assert run_here(corpus, run, init=source, runtime__time_limit=1e-9) == "stopped"
    shutil.rmtree(source)
    assert run_here(corpus, run, init=source) == "finished"
    assert len(pooler) == 2
    torch.testing.assert_close({name: weights(run)[name] for name in pooler}, pooler, rtol=0, atol=0)
    assert Run(run).record().parent == history_of(tuned_run)
    assert factors_at(run)["parent-finetune.progress"] == "finished"


@pytest.mark.parametrize(
    ("changes", "turns", "replays"),
    [({"objective": "l2r"}, False, True), ({"objective": "mlm", "seed": 1}, True, False)],
)
def test_a_run_says_when_it_changes_direction_or_replays_its_parents_batches(
    changes, turns, replays, family, corpus, tmp_path, capsys
):
    run_here(corpus, tmp_path, init=family / "l2r", train__steps=1, **changes)
    said = capsys.readouterr().err
    assert ("was causal (l2r), and is now bidirectional (mlm)" in said, "order that its parent did" in said) == (
        turns,
        replays,
    )
