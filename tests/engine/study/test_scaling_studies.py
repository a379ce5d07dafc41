"""Studies of several sizes, lengths, milestones and corpora, with references and minimal pairs."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import paribus
from paribus.data.io.errors import DataError
from paribus.data.tasks.minimal_pairs import read_pairs
from paribus.engine.audit.factors import history_of
from paribus.engine.cli import app
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import World
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.study.design import design_of
from paribus.engine.study.estimate import Estimator
from paribus.engine.study.evaluations import PairScoring
from paribus.engine.study.pricing import stated_gpu
from paribus.engine.study.study_file import read_study
from tests.support.corpus import VOCAB, json_lines, make_corpus, make_documents, write_vocab
from tests.support.runs import TINY, column, weights
from tests.support.studies import ONE_RUN, findings, report_text, sheet, warnings_of, write_pairs, write_study
from tests.support.tasks import write_word_task

WSD = TINY | {"optim.schedule": "wsd", "optim.cooldown": 2, "model.layers": 1}
L2R = {"L2R": {"objective": "l2r"}}


def texts_of(figure):
    return [text for text in ElementTree.parse(figure).getroot().itertext() if text.strip()]


@pytest.mark.parametrize("objective", ["mlm", "l2r"])
def test_a_branch_equals_the_direct_run_and_a_longer_one_may_come_later(objective, studies, steps, tmp_path):
    def run(out, lengths):
        keys = {"settings": WSD | {"objective": objective}, "vary": {"train.steps": lengths}}
        file = write_study(tmp_path, systems=None, tasks="none", **keys)
        steps.clear()
        studies.run(file, tmp_path / out, only=["*"])
        return studies.plan(file, tmp_path / out).models, len(steps)

    assert run("shared", [9, 6])[1] == 9 + 2
    branches, taken = run("shared", [9, 6, 12])
    assert taken == 12 - 7
    for branch in branches[1:]:
        (direct,), taken = run(f"direct-{branch.settings.train.steps}", [branch.settings.train.steps])
        assert (direct.path.name, taken) == (branch.path.name, branch.settings.train.steps)
        torch.testing.assert_close(weights(branch.path), weights(direct.path), rtol=0, atol=0)
        assert column(branch.path, "loss") == column(direct.path, "loss")
        assert history_of(branch.path).flops == history_of(direct.path).flops


def test_a_warm_up_that_keeps_runs_from_branching_is_pointed_out(studies, tmp_path, capsys):
    file = write_study(tmp_path, systems=L2R, settings=WSD, vary={"train.steps": [6, 12]}, tasks="none")
    for warmup, is_said in [(0.25, True), (2, False)]:
        studies.run(file, tmp_path / "out", f"optim.warmup={warmup}", dry_run=True)
        out, err = capsys.readouterr()
        assert ("cannot share" in err, "from step 4" in out) == (is_said, not is_said)


def test_a_ladder_gives_one_table_a_line_for_each_system_and_the_points_of_its_laws(studies, tmp_path):
    sizes = {f"w{width}": {"model.hidden": width} for width in (8, 16, 32)}
    vary = {"objective": ["mlm", "l2r"], "size": sizes, "train.steps": [6, 12, 24]}
    keys = {"vary": vary, "pairs": write_pairs(tmp_path / "order.csv").name, "plot": ["FLOPs", "parameters"]}
    studies.run(write_study(tmp_path, systems=None, settings=WSD, tasks="none", **keys), out := tmp_path / "out")

    figures = {path.stem for path in (out / "report").glob("*.svg")}
    assert figures == {"losses", *(f"{kind}-{x}" for kind in ("scores", "losses") for x in ("flops", "parameters"))}
    assert {"mlm", "l2r", "size=w8", "order"} <= set(texts_of(out / "report" / "scores-flops.svg"))
    report = report_text(out)
    assert re.findall(r"^Table \d", report, re.MULTILINE) == ["Table 1"]
    assert "Scores at equal FLOPs" in report
    assert "## Scaling laws" in report

    points = sheet(out, "points")
    last = max((point for point in points if point["system"] == "l2r"), key=lambda point: float(point["flops"]))
    run = max(out.glob("units/pretrain-l2r-*"), key=lambda path: history_of(path).flops)
    encoder = sum(weight.numel() for name, weight in weights(run).items() if name.startswith("encoder."))
    expected = encoder, column(run, "tokens")[-1], history_of(run).flops, column(run, "validation_loss")[-1]
    assert (len(points), *(float(last[key]) for key in ("parameters", "tokens", "flops", "loss"))) == (18, *expected)
    laws = json.loads(CliRunner().invoke(app, ["fit", str(out), "--json"]).stdout)["laws"]
    assert {name: law["points"] for name, law in laws.items()} == {"mlm": 9, "l2r": 9}


def test_milestones_are_evaluated_once_from_their_own_weights(studies, tmp_path):
    keys = {"settings": WSD, "vary": {"train.steps": [6, 10]}, "milestones": [3, 0.7], "finetune": ONE_RUN}
    pairs, task = write_pairs(tmp_path / "order.csv"), write_word_task(tmp_path, sentences=16)
    file = write_study(tmp_path, systems=L2R, tasks=task.name, pairs=pairs.name, plot="tokens", **keys)
    studies.run(file, out := tmp_path / "out")

    origins = [Grid(path).record().searches[0].origin for path in out.glob("units/glue-*")]
    assert sorted(origin.histories[0].position.step for origin in origins) == [3, 5, 6, 7, 10]
    rows = {(row["table"][12:], row["milestone"], row["task"]): row for row in sheet(out, "results")}
    short, long = (model.path for model in studies.plan(file, out).models)
    early, sentences = paribus.load(str(long / "checkpoints" / "step-00000007")), read_pairs(pairs)
    accuracy = sentences.accuracy(np.subtract(early.score(sentences.good), early.score(sentences.bad)))
    assert float(rows["10", "0.7", "order"]["mean"]) == accuracy
    assert float(rows["10", "0.7", "entities"]["tokens"]) == column(long, "tokens")[6]
    assert float(rows["10", "3.0", "validation loss"]["mean"]) == column(short, "validation_loss")[0]
    assert "pre-training tokens" in texts_of(out / "report" / "scores-tokens.svg")

    before = sheet(out, "results")
    for checkpoints in out.glob("units/*/checkpoints"):
        shutil.rmtree(checkpoints)
    studies.run(file, out)
    assert sheet(out, "results") == before


def test_milestones_survive_a_change_of_lengths(studies, steps, tmp_path):
    def run(lengths):
        keys = {"settings": WSD, "vary": {"train.steps": lengths}, "milestones": 0.25, "pairs": pairs.name}
        steps.clear()
        studies.run(write_study(tmp_path, systems=L2R, tasks="none", **keys), out, only=["*"])
        return len(steps), len(list(out.glob("units/pairs-*")))

    pairs, out = write_pairs(tmp_path / "order.csv"), tmp_path / "out"
    assert run([6, 12]) == (12 + 2, 4)
    assert run([12, 6]) == run([12]) == (0, 4)
    CliRunner().invoke(app, ["tidy", str(out), "--yes"])
    assert run([12]) == (0, 2)
    assert run([12, 20]) == (20, 4)  # no run has saved step 5
    assert run([12, 20]) == (0, 4)


def test_losses_of_different_kinds_share_no_law_or_line_and_a_control_never_meets_itself(studies, tmp_path):
    sizes = {"a": {"model.hidden": 8, "mask.unit": "span"}, "b": {"model.hidden": 16}}
    systems = {"Phases": {"objective": "mlm", "earlier_phases": {"l2r": 0.6}}, "Control": {"train.steps": 0}}
    keys = {"vary": {"size": sizes, "train.steps": [4, 6]}, "pairs": write_pairs(tmp_path / "order.csv").name}
    studies.run(write_study(tmp_path, systems=systems, tasks="none", milestones=2, **keys), out := tmp_path / "out")
    assert len({point["system"] for point in sheet(out, "points")}) == 2
    assert {row["milestone"] for row in sheet(out, "results") if row["task"] == "validation loss"} == {""}
    assert "scorers_differ" in warnings_of(out)
    own = [each for each in findings(out)["differences"] if each["first"] == each["second"] == "Control"]
    assert {each["second_table"][:6] for each in own} == {"size=b"}


def test_a_milestone_that_was_passed_or_is_never_reached_is_refused_before_any_work(studies, steps, tmp_path):
    def run(milestones, systems=L2R):
        keys = {"systems": systems, "tasks": "rte", "finetune": ONE_RUN, "milestones": milestones}
        studies.run(write_study(tmp_path, **keys), tmp_path / "out", only=["*"])

    run(None)
    steps.clear()
    with pytest.raises(UserError, match="has passed step 3, and has no checkpoint"):
        run(3, {"New": {}} | L2R)
    with pytest.raises(UserError, match=r"milestone 6 .* not within any model's steps"):
        run(6)
    assert steps == []


def test_the_corpus_and_the_tokenizer_can_be_factors(studies, tmp_path):
    for seed, name in enumerate(["wiki", "books"]):
        (tmp_path / f"{name}.jsonl").write_text(json_lines(make_documents(seed=seed)))
    write_vocab(tmp_path / "short.txt"), write_vocab(tmp_path / "long.txt", [*VOCAB, "extra"])
    vary = {"corpus": ["wiki.jsonl", "books.jsonl"], "tokenizer": ["short.txt", "long.txt"]}
    file = write_study(tmp_path, systems=None, vary=vary, corpus={"validation": 0.1}, tasks="rte", finetune=ONE_RUN)
    studies.run(file, out := tmp_path / "out", data=[])

    records = [history_of(model.path).run for model in studies.plan(file, out, data=[]).models]
    assert [record.shape.vocabulary - len(VOCAB) for record in records] == [0, 0, 1, 1]
    assert [record.text_fingerprint == records[0].text_fingerprint for record in records] == [True, False] * 2
    verdicts = {row["factor"]: row["verdict"] for row in sheet(out, "audit")}
    assert (verdicts["pretrain.corpus"], verdicts["pretrain.tokenizer"]) == ("declared", "declared")
    assert "confound" not in warnings_of(out)
    assert sum(text.startswith("mlm, ") for text in texts_of(out / "report" / "losses.svg")) == 4  # never on one axis
    with pytest.raises(UserError, match="--data has no use"):
        studies.plan(file, out)


def test_a_trained_vocabulary_may_keep_capitals(studies, tmp_path):
    (tmp_path / "text.jsonl").write_text(json_lines([[each.title() for each in text] for text in make_documents()]))
    for cased in (True, False):
        corpus = {"inputs": "text.jsonl", "train_vocab": 80, "cased": cased, "validation": 0.1}
        file = write_study(tmp_path, systems=L2R, corpus=corpus, tasks="none")
        (model,) = studies.plan(file, tmp_path / f"{cased}", data=[]).models
        small, capital = model.corpus.tokenizer.encode(["babu", "Babu"])
        assert (small != capital) == cased
    systems = {"Given": {"tokenizer": write_vocab(tmp_path / "vocab.txt").name}}
    file = write_study(tmp_path, systems=systems, corpus=corpus | {"cased": True}, tasks="none")
    assert studies.plan(file, tmp_path / "given", data=[]).models[0].shape.vocabulary == len(VOCAB)


def test_a_grid_on_words_is_priced_by_the_flops_that_it_will_use(studies, tmp_path):
    file = write_study(tmp_path, systems=L2R, tasks=write_word_task(tmp_path, sentences=16).name, finetune=ONE_RUN)
    studies.run(file, out := tmp_path / "out")
    study = studies.plan(file, out)
    cost = Estimator(study, World(torch.device("cpu")), stated_gpu("v100", 1, True)).cost(study.units[-1])
    (row,) = sheet(out, "compute")
    assert cost.flops == float(row["finetuning_flops"])


def test_models_of_different_corpora_share_no_steps(studies, tmp_path):
    systems = {"A": {}, "B": {"corpus": make_corpus(tmp_path / "other", seed=1).path.name, "train.steps": 9}}
    study = studies.plan(write_study(tmp_path, systems=systems, settings=WSD), tmp_path / "out")
    assert [study.sharing[model].leader for model in study.models] == [None, None]
    with pytest.raises(UserError, match="tokenized already"):
        studies.plan(write_study(tmp_path, systems={"A": {"train_vocab": 100}}), tmp_path / "out")


def test_a_reference_stands_in_the_table_and_outside_the_audit(studies, sources, tmp_path):
    CliRunner().invoke(app, ["export", str(sources / "mlm"), "--out", str(tmp_path / "public")])
    systems = L2R | {"R2L": {"objective": "r2l"}, "Public": {"reference": "public", "finetune.optim.lr": 1e-3}}
    systems |= {"Both": {"ensemble": ["L2R", "R2L"]}}
    keys = {"vary": {"seed": [0, 1]}, "pairs": write_pairs(tmp_path / "order.csv").name, "finetune": ONE_RUN}
    file = write_study(tmp_path, systems=systems, tasks="stsb", **keys)
    studies.run(file, out := tmp_path / "out")

    assert [len(list(out.glob(f"units/{kind}-*"))) for kind in ("pretrain", "glue", "pairs")] == [4, 5, 5]
    assert re.search(r"^\| Public \| \S+ \| [\d.]+ \| [\d.]+k \| – \|$", report_text(out), re.MULTILINE)
    assert not any("Public" in row["run"] for row in sheet(out, "audit"))
    assert warnings_of(out).keys() & {"confound", "several_causes", "scorers_differ"} == {"scorers_differ"}
    seeds = {
        each["second"]: each["pretraining_seeds"] for each in findings(out)["differences"] if each["first"] == "L2R"
    }
    assert seeds == {"R2L": 2, "Public": 1, "Both": 2}

    first, second, _ = (unit for unit in studies.plan(file, out, "seed=0").units if isinstance(unit, PairScoring))
    scores = {(row["table"], row["system"], row["task"]): row["dev_mean"] for row in sheet(out, "scores")}
    assert float(scores["seed=0", "Both", "order"]) == first.pairs.accuracy(np.add(first.margins(), second.margins()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("systems: {A: {reference: a, objective: l2r}}", "line 2: a reference is one model as it is"),
        ("systems: {A: {joint: [{reference: a}, {}]}}", "takes no reference"),
        ("systems: {A: {tokenizer: a, train_vocab: 9}}", "either `tokenizer` or `train_vocab`"),
        ("vary: {corpus.train_vocab: [9, x]}", "train_vocab=x in .*line 2"),
        ("systems: {A: {corpus: {validation: 0.5}}}", "'validation' in .*line 2 is not a known key"),
        ("milestones: [1.5]", "whole steps, or shares"),
        ("plot: seconds", "tokens, flops and parameters"),
    ],
)
def test_mistakes_name_their_line_and_cause(text, message, tmp_path):
    (tmp_path / "study.yaml").write_text(f"recipe: bert-tiny\n{text}")
    with pytest.raises((DataError, UserError), match=message):
        design_of(read_study(str(tmp_path / "study.yaml")), [])


def test_the_built_in_ladder_has_five_sizes_at_four_lengths_that_branch(studies, tmp_path):
    study = studies.plan("scaling", tmp_path, tasks=["none"])
    assert (study.design.sizes, study.design.lengths, len(study.models)) == (["size"], ["train.tokens"], 2 * 5 * 4)
    assert sum(study.sharing[model].leader is None for model in study.models) == 2 * 5
