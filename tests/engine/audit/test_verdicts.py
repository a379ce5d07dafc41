import json
import shutil

import pytest

from paribus.data.prepare.preparation import prepare
from paribus.data.tasks.catalog import GLUE, find_task
from paribus.engine.audit.factors import factors_at
from paribus.engine.audit.verdicts import audit
from paribus.engine.config.recipe import load_settings
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.grid.axes import grid_settings
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.model.classifier import Coding
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.record import RateSearch
from paribus.engine.runs.sources import open_members
from paribus.engine.train.pretraining import pretrain
from tests.support.corpus import json_lines, make_corpus, make_documents
from tests.support.faults import forked
from tests.support.runs import ROOT, overrides, run_here
from tests.support.tasks import write_own_task

TUNING = ["train.seq_len=32", "train.epochs=1", "train.batch_size=32", "seed=1", "optim.lr=1e-3"]


def verdicts(runs, *vary):
    found = audit({str(run): factors_at(run) for run in runs}, vary)
    return {each.factor.removeprefix("pretrain."): each.verdict for each in found.differences}


@pytest.mark.parametrize(
    ("changes", "effects"),
    [
        ({"objective": "r2l"}, ["flops"]),
        ({"seed": 1}, ["initial_weights", "data_order", "tokens", "flops"]),
        ({"train__steps": 3}, ["tokens", "flops"]),
        ({"train__share": 0.5}, ["data_order", "tokens", "flops"]),
        ({"model__hidden": 64}, ["model.intermediate", "initial_weights", "flops"]),
        ({"train__precision": "bf16"}, []),
    ],
    ids=str,
)
def test_a_declared_factor_excuses_what_follows_from_it(changes, effects, corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path, **changes)
    key = next(iter(changes)).replace("__", ".")
    assert verdicts([finished_run, tmp_path], key) == {key: "declared"} | dict.fromkeys(effects, "follows")
    assert verdicts([finished_run, tmp_path], "optim") == dict.fromkeys([key, *effects], "confound")


def test_another_corpus_or_an_unfinished_run_is_a_confound(corpus, finished_run, tmp_path):
    run_here(make_corpus(tmp_path / "corpus", seed=1), tmp_path / "other", objective="l2r")
    assert verdicts([finished_run, tmp_path / "other"], "objective")["corpus"] == "confound"
    run_here(corpus, tmp_path / "short", seed=1, runtime__time_limit=1e-9)
    assert verdicts([finished_run, tmp_path / "short"], "seed")["progress"] == "confound"


def test_each_pair_is_judged_by_what_differs_within_it(finished_run):
    factors = factors_at(finished_run)
    seeded = factors | {"pretrain.seed": "1", "pretrain.initial_weights": "b"}
    assert audit({"a": factors, "b": seeded}, ["seed"]).confounds == []
    for name in ("pretrain.initial_weights", "pretrain.numerics"):
        assert audit({"a": factors, "b": seeded, "c": factors | {name: "c"}}, ["seed"]).confounds == [name]


def test_other_code_is_shown_and_only_other_numerics_confound(corpus, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("paribus.engine.device.hardware.code_version", lambda: "a later release")
    run_here(corpus, tmp_path / "upgraded")
    assert verdicts([finished_run, tmp_path / "upgraded"]) == {"code": "rounding"}
    monkeypatch.setattr("paribus.engine.train.job.NUMERICS", 0)
    run_here(corpus, tmp_path / "changed")
    assert verdicts([finished_run, tmp_path / "changed"]) == {"numerics": "confound", "code": "rounding"}
    assert verdicts([finished_run, tmp_path / "changed"], "code") == {"code": "declared", "numerics": "follows"}


def test_a_run_of_the_first_release_differs_from_one_of_today_in_its_numerics_alone(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "releases" / "5e656bf", tmp_path / "stored")
    pretrain(load_settings(str(stored / "recipe.yaml")), stored / "corpus", tmp_path / "new")
    found = verdicts([stored / "run", tmp_path / "new"], "progress", "initial_weights")  # torch's draws may change
    assert (found["progress"], found["code"]) == ("declared", "rounding")
    assert [factor for factor, verdict in found.items() if verdict == "confound"] == ["numerics"]


def test_rates_are_no_confound_if_they_were_tuned_alike(corpus, tmp_path):
    for name, rate, steps in [("a", 1e-2, 5), ("b", 1e-3, 5), ("c", 1e-3, 9)]:
        trials = RateSearch(rates=[1e-3, 1e-2], steps=steps, losses=[rate, None])
        pretrain(load_settings("bert-tiny", overrides(optim__lr=rate)), corpus.path, tmp_path / name, trials)
    assert verdicts([tmp_path / "a", tmp_path / "b"]) == {"optim.lr": "follows"}
    assert verdicts([tmp_path / "a", tmp_path / "c"]) == {"optim.lr": "confound", "tuning_trials": "confound"}


def test_fine_tuning_answers_for_its_pretraining(sources, finished_run, glue, tmp_path):
    write_huggingface(open_members(str(sources / "l2r")), tmp_path / "exported")
    starts = {"mlm": sources / "mlm", "l2r": sources / "l2r", "longer": finished_run, "unknown": tmp_path / "exported"}
    for name, start in starts.items():
        finetune([str(start)], GLUE["rte"], glue, tmp_path / name, finetune_settings(TUNING))
    assert "confound" not in verdicts([tmp_path / "mlm", tmp_path / "l2r"], "objective").values()
    assert verdicts([tmp_path / "longer", tmp_path / "l2r"], "objective")["train.steps"] == "confound"
    assert verdicts([tmp_path / "longer", tmp_path / "mlm"], "finetune.train.steps")["train.steps"] == "confound"
    assert verdicts([tmp_path / "longer", tmp_path / "unknown"], "objective")["finetune.initial_weights"] == "confound"


def test_a_run_whose_scores_were_not_standardized_had_another_task(sources, tmp_path, monkeypatch):
    task = find_task(str(write_own_task(tmp_path, labels=())))
    for name in ("new", "old"):
        finetune([str(sources / "mlm")], task, tmp_path, tmp_path / name, finetune_settings(TUNING))
        monkeypatch.setattr(Splits, "coding", lambda *_: Coding())
    assert verdicts([tmp_path / "new", tmp_path / "old"]) == {"finetune.task": "confound"}


def test_grids_must_have_equal_budgets(sources, glue, tmp_path):
    for name, rates in [("mlm", "1e-3"), ("l2r", "1e-3"), ("r2l", "1e-3,1e-2")]:
        settings = grid_settings([*TUNING, f"optim.lr={rates}"])
        search([str(sources / name)], [GLUE["rte"]], glue, Grid(tmp_path / name), *settings)
    assert "confound" not in verdicts([tmp_path / "mlm", tmp_path / "l2r"], "objective").values()
    assert (
        verdicts([tmp_path / "mlm", tmp_path / "r2l"], "objective", "optim.lr")["finetune.tuning_trials"] == "confound"
    )


def test_the_command(corpus, sources, finished_run, tmp_path):
    runs = [sources / name for name in ("mlm", "l2r", "r2l")]
    assert "All else is equal" in forked("compare", *runs, "--vary", "objective").output
    answer = json.loads(forked("compare", *runs, "--json", status=1).output)
    assert (answer["fair"], answer["differences"][0]["values"]) == (False, ["mlm", "l2r", "r2l"])
    assert "The nearest is train.precision" in forked("compare", *runs, "--vary", "precision", status=2).output
    assert "is not a run" in forked("compare", runs[0], corpus.path, status=2).output
    run_here(corpus, tmp_path / "split", runtime__micro_batch_size=2)
    checkpoint = shutil.copytree(finished_run / "checkpoints" / "step-00000006", tmp_path / "checkpoint")
    assert "changes rounding only" in forked("compare", checkpoint, tmp_path / "split").output


def test_a_tokenizer_may_vary_on_the_same_text_only(tmp_path):
    for name, seed, size in [("a", 0, 60), ("b", 0, 70), ("c", 1, 70)]:
        (text := tmp_path / f"{name}.jsonl").write_text(json_lines(make_documents(seed=seed)))
        run_here(prepare([text], tmp_path / f"corpus-{name}", train_vocab=size), tmp_path / name, train__steps=1)
    assert "confound" not in verdicts([tmp_path / "a", tmp_path / "b"], "tokenizer").values()
    assert verdicts([tmp_path / "a", tmp_path / "c"], "tokenizer")["corpus"] == "confound"


def test_an_ensemble_answers_for_the_code_of_its_members(finished_study):
    member, both = (factors_at(next(finished_study.glob(f"units/{name}-rte-*"))) for name in ("glue-l2r", "ensemble"))
    assert both["finetune.code"] == member["finetune.code"] is not None


def test_under_sdpa_the_split_of_a_step_confounds_where_attention_has_dropout(finished_run):
    def judged(changes, *vary, **shared):
        both = {"train.attention": "sdpa"} | {key.replace("__", "."): value for key, value in shared.items()}
        first, second = (
            factors_at(finished_run) | {f"pretrain.{key}": value for key, value in own.items()}
            for own in (both, both | changes)
        )
        verdicts = {each.factor: each.verdict for each in audit({"a": first, "b": second}, vary).differences}
        return verdicts[f"pretrain.{next(iter(changes))}"]

    for changes in ({"ranks": "2"}, {"runtime.micro_batch_size": "2; 7"}, {"device": "Tesla V100"}):
        assert judged(changes) == "confound"
        assert judged(changes | {"seed": "1"}, "seed") == "follows"
        for shared in ({"train__attention": "fused"}, {"model__attention_dropout": "0"}, {"train__steps": "0"}):
            assert judged(changes, **shared) == "rounding"
    assert judged({"runtime.micro_batch_size": "64"}) == "rounding"  # the 7 sequences of a step are never split
