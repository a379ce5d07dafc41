import json
import re

import numpy as np
import pytest
import torch
import transformers

import paribus
from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE, find_task
from paribus.data.tasks.example_batches import ExampleBatches, encode
from paribus.data.tasks.examples import read_examples
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.grid.axes import grid_settings
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.scores import score
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.model.classifier import Coding
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.model.weights import initial_weight
from paribus.engine.runs.sources import open_members
from tests.support import models, runs
from tests.support.corpus import VOCAB, write_vocab
from tests.support.faults import finished_ranks
from tests.support.runs import column, lines
from tests.support.tasks import write_own_task

QUICK = ["train.seq_len=32", "train.batch_size=12", "train.precision=fp32", "runtime.device=cpu", "runtime.log_every=1"]


@pytest.fixture
def tune(sources, glue):
    def tune(names, task, out, *overrides):
        settings = finetune_settings([*QUICK, "optim.lr=1e-2", *overrides])
        return finetune([str(sources / name) for name in names], find_task(str(task)), glue, out, settings)

    return tune


def result(run):
    return json.loads((run / "result.json").read_text())


def dev_column(run):
    header, *rows = (line.split("\t") for line in (run / "dev.tsv").read_text().splitlines())
    assert (header, [int(row[0]) for row in rows]) == (["index", "prediction"], list(range(len(rows))))
    return [row[1] for row in rows]


@pytest.mark.parametrize("name", ["mnli", "stsb"])
def test_it_follows_transformers_step_for_step(name, tune, glue, corpus, tmp_path):
    task, outputs = GLUE[name], len(GLUE[name].labels) or 1
    torch.manual_seed(0)
    twin = transformers.BertForSequenceClassification(models.transformers_config(num_labels=outputs))
    twin.classifier.weight.data = initial_weight("members.0.classifier.weight", torch.Size([outputs, 32]), 0)
    twin.save_pretrained(tmp_path / "bert")
    write_vocab(tmp_path / "bert" / "vocab.txt")
    no_dropout = ["model.dropout=0", "model.attention_dropout=0"]
    tune([tmp_path / "bert"], name, tmp_path / "run", "optim.lr=1e-3", *no_dropout)

    optimizer, schedule = models.transformers_optimizer(twin, 1e-3, warmup=3, steps=24)
    batches = ExampleBatches(
        encode(read_examples(task, glue, "train"), corpus.tokenizer, 32), seed=0, batch_size=12, micro_batch_size=12
    )
    for step, line in zip(range(24), lines(tmp_path / "run"), strict=True):
        (batch,) = batches[step].micro_batches
        rows = (
            torch.from_numpy(np.stack([batch.tokens, batch.segments], 1))
            .long()
            .split(np.diff(batch.cu_seqlens).tolist())
        )
        tokens, segments = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).unbind(2)
        labels = torch.from_numpy(batch.targets)
        loss = twin(tokens, tokens > 0, segments, labels=labels.long() if task.labels else labels).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        assert (line["loss"], line["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


@pytest.mark.parametrize("name", GLUE)
def test_every_task_is_learnt_and_spelled_as_the_leaderboard_does(name, tune, glue, tmp_path):
    tune(["mlm"], name, tmp_path, "train.epochs=10")
    task, labels = GLUE[name], read_examples(GLUE[name], glue, "dev").labels
    spelled = dev_column(tmp_path)
    predictions = (
        np.eye(len(task.labels))[list(map(task.labels.index, spelled))] if task.labels else np.float32(spelled)
    )
    assert result(tmp_path)["score"] == pytest.approx(score(task.metric, predictions, labels))
    assert result(tmp_path)["score"] > 60
    assert 0 <= predictions.min() <= predictions.max() <= 5


@pytest.mark.parametrize(
    ("names", "task", "options"),
    [
        (["mlm"], "rte", []),
        (["l2r"], "sst2", []),
        (["r2l"], "stsb", []),
        (["l2r", "r2l"], "mnli", []),
        (["l2r", "r2l"], "stsb", []),
        (["l2r", "r2l"], "mrpc", ["model.combine=concatenation"]),
    ],
)
def test_a_result_predicts_the_same_loaded_exported_and_in_transformers(names, task, options, tune, glue, tmp_path):
    tune(names, task, tmp_path / "run", *options)
    texts, model = read_examples(GLUE[task], glue, "dev").texts, paribus.load(tmp_path / "run", device="cpu")
    ours = model.predict(texts)
    if model.labels:
        assert [model.labels[row] for row in ours.argmax(1)] == dev_column(tmp_path / "run")
    else:
        assert ours.tolist() == pytest.approx(list(map(float, dev_column(tmp_path / "run"))), abs=1e-5)
    assert model.encode(["babu"])[0].shape == (3, 32 * len(names))

    write_huggingface(open_members(str(tmp_path / "run")), tmp_path / "export")
    assert torch.equal(paribus.load(tmp_path / "export", device="cpu").predict(texts), ours)
    logits = by_the_readmes(tmp_path / "export", texts)
    logits = logits.sum(0, keepdim=True) if options else logits
    torch.testing.assert_close(ours, logits.softmax(2).mean(0) if model.labels else logits.mean(0)[:, 0].clamp(0, 5))


def by_the_readmes(export, examples):
    """Each member's logits for one padded batch."""
    logits, texts = [], [list(column) for column in zip(*examples, strict=True)]
    for config in sorted(export.rglob("config.json")):
        variables = {"folder": str(config.parent), "text": texts[0], "second_text": texts[-1]}
        exec(re.search(r"```python\n(.*)```", config.with_name("README.md").read_text(), re.DOTALL)[1], variables)
        assert not variables["inputs"]["attention_mask"].all()
        logits.append(variables["logits"].detach())
    return torch.stack(logits)


@pytest.mark.parametrize(("names", "combine"), [(["mlm"], None), (["l2r", "r2l"], "concatenation")])
def test_scores_far_from_0_are_reached_here_and_in_the_export(names, combine, tune, tmp_path):
    task = write_own_task(tmp_path, labels=(), scores=(1e5, 3e5, 5e5), range=None)
    tune(names, task, tmp_path / "run", "train.epochs=12", "optim.lr=3e-3", f"model.combine={combine}")
    dev, predicted = read_examples(find_task(str(task)), tmp_path, "dev"), np.float32(dev_column(tmp_path / "run"))
    assert np.abs(predicted - dev.labels).mean() < 30_000

    write_huggingface(open_members(str(tmp_path / "run")), tmp_path / "export")
    for folder in ("run", "export"):
        assert paribus.load(tmp_path / folder).predict(dev.texts).tolist() == pytest.approx(predicted, rel=1e-5)
    assert by_the_readmes(tmp_path / "export", dev.texts).sum(0)[:, 0].tolist() == pytest.approx(predicted, rel=1e-5)
    if not combine:
        long = "babu " * 300
        (theirs,) = transformers.pipeline("text-classification", str(tmp_path / "export"))(long, truncation=True)
        assert theirs["score"] == pytest.approx(paribus.load(tmp_path / "run").predict([long]).item(), rel=1e-5)


def test_markers_that_a_user_added_are_one_token_in_training_predict_and_the_export(tune, tmp_path):
    models.transformers_twin("mlm", models.rough_weights()).save_pretrained(tmp_path / "bert")
    write_vocab(tmp_path / "bert" / "vocab.txt", VOCAB[:-3])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "bert")
    tokenizer.add_special_tokens({"additional_special_tokens": ["[E1]", "[/E1]", "[E2]"]})
    tokenizer.save_pretrained(tmp_path / "bert")
    task = write_own_task(tmp_path, labels=("no", "yes"))
    for split in ("train", "dev"):
        (tmp_path / f"reviews-{split}.csv").write_text("body,stars\n[E1] babu [/E1] debu,yes\nbabu [E1]debu[/E1],no\n")
    tune([tmp_path / "bert"], task, tmp_path / "run", "train.epochs=1")
    assert column(tmp_path / "run", "tokens") == [12]
    grid, options = Grid(tmp_path / "grid"), ["train.seq_len=32", "train.epochs=1", "runtime.device=cpu"]
    settings, axes = grid_settings([*options, "optim.lr=1e-3", "train.batch_size=2", "seed=1"])
    search([str(tmp_path / "bert")], [find_task(str(task))], tmp_path, grid, settings, axes)
    assert grid.facts("reviews", axes.trials()[0].name).tokens == 12

    write_huggingface(open_members(str(tmp_path / "run")), tmp_path / "export")
    texts = [("[E1] babu [/E1]",), ("[ E1 ] babu [ /E1 ]",), ("[E2] babu [SEP] debu [MASK]",)]
    ours = paribus.load(tmp_path / "run", device="cpu").predict(texts)
    assert not torch.allclose(ours[0], ours[1])
    assert torch.equal(paribus.load(tmp_path / "export", device="cpu").predict(texts), ours)
    torch.testing.assert_close(by_the_readmes(tmp_path / "export", texts)[0].softmax(1), ours)


def test_a_run_from_before_scores_were_standardized_goes_on_as_it_began(tune, tmp_path, monkeypatch):
    task = write_own_task(tmp_path, labels=())
    with monkeypatch.context() as earlier:
        earlier.setattr(Splits, "coding", lambda *_: Coding())
        tune(["mlm"], task, tmp_path / "whole", "train.epochs=1")
        assert tune(["mlm"], task, tmp_path / "broken", "train.epochs=1", "runtime.time_limit=1e-9") == "stopped"
    for name in ("broken", "new"):
        tune(["mlm"], task, tmp_path / name, "train.epochs=1")
    assert dev_column(tmp_path / "whole") == dev_column(tmp_path / "broken") != dev_column(tmp_path / "new")


@pytest.mark.parametrize("labels", [("bad", "fair", "good"), ()])
def test_a_users_own_task(labels, tune, tmp_path):
    tune(["l2r"], write_own_task(tmp_path / "task", labels=labels), tmp_path / "run", "train.epochs=10")
    assert (result(tmp_path / "run")["task"], result(tmp_path / "run")["score"] > 60) == ("reviews", True)
    model = paribus.load(tmp_path / "run")
    assert model.labels == labels
    assert model.predict(["babu", "debu " * 500]).shape == ((2, 3) if labels else (2,))
    with pytest.raises(UserError, match="is one text"):
        model.predict([("a", "b")])


def test_a_stopped_run_resumes_to_the_same_bits(tune, tmp_path):
    options = ["train.precision=fp16", "train.epochs=1.5"]
    tune(["l2r", "r2l"], "rte", tmp_path / "whole", *options)
    for _ in range(7):
        assert tune(["l2r", "r2l"], "rte", tmp_path / "broken", *options, "runtime.time_limit=1e-9") == "stopped"
    assert not (tmp_path / "broken" / "result.json").exists()
    tune(["l2r", "r2l"], "rte", tmp_path / "broken", *options)
    for key in ("loss", "validation_loss"):
        assert column(tmp_path / "broken", key) == column(tmp_path / "whole", key)


def test_the_short_last_step_of_an_epoch_counts_as_no_more_than_it_is(tune, tmp_path, capsys):
    tune(["mlm"], "rte", tmp_path, "train.steps=4", "train.batch_size=50")
    assert "4 steps of 50 sequences, 2.00 epochs" in capsys.readouterr().err


def test_two_ranks_follow_one(tune, sources, glue, tmp_path):
    options = ["train.batch_size=21", "train.epochs=2"]  # an epoch's last step leaves a rank idle
    tune(["l2r", "r2l"], "stsb", tmp_path / "one", *options)
    command = "finetune", sources / "l2r", sources / "r2l", "--task", "STS-B", "--data", glue, "--out", tmp_path / "two"
    finished_ranks(2, *command, *QUICK, "optim.lr=1e-2", *options)
    runs.assert_same_curves(tmp_path / "two", tmp_path / "one")
    assert np.float32(dev_column(tmp_path / "two")) == pytest.approx(np.float32(dev_column(tmp_path / "one")), abs=1e-3)


@pytest.mark.parametrize(
    ("names", "task", "options", "message"),
    [
        (["l2r"], "rte", [], "began from other weights"),
        (["mlm"], "wnli", [], r"other examples \(of rte\)"),
        (["mlm"], "rte", ["seed=2"], "seed: 0 then, 2 now"),
        (["mlm"], "rte", ["objective=l2r"], "decides objective"),
        (["mlm"], "rte", ["model.combine=mixture"], "joins two models"),
        (["mlm"], "rte", ["train.seq_len=128"], "80 positions"),
        (["mlm"], "glue", [], "neither a YAML file"),
    ],
)
def test_mistakes_leave_a_run_as_it_is(names, task, options, message, tune, tmp_path):
    tune(["mlm"], "rte", tmp_path, "train.epochs=1")
    before = (tmp_path / "metrics.jsonl").read_text()
    with pytest.raises((UserError, DataError), match=message):
        tune(names, task, tmp_path, "train.epochs=1", *options)
    assert (tmp_path / "metrics.jsonl").read_text() == before


def test_it_never_writes_into_a_pretraining_run_or_joins_unlike_models(tune, sources, corpus, tmp_path):
    with pytest.raises(UserError, match="holds a pre-training run"):
        tune(["mlm"], "rte", sources / "mlm")
    runs.run_here(corpus, tmp_path / "deep", model__layers=3, train__steps=1)
    with pytest.raises(UserError, match="differ in shape"):
        tune(["mlm", tmp_path / "deep"], "rte", tmp_path / "run")


def test_scores_by_hand_and_where_they_are_undefined():
    labels, predicted = np.array([1, 1, 1, 0, 0]), np.eye(2, dtype=np.float32)[[1, 1, 0, 1, 0]]
    found = [score(metric, predicted, labels) for metric in ("accuracy", "f1", "matthews")]
    assert found == pytest.approx([60, 200 / 3, 100 / 6])
    assert score("spearman", np.float32([1, 10, 100, 50]), np.float32([1, 2, 3, 4])) == pytest.approx(80)
    assert score("matthews", predicted[[0] * 5], labels) == 0
    assert np.isnan(score("spearman", np.ones(4, np.float32), np.float32([1, 2, 3, 4])))
    assert np.isnan(score("accuracy", predicted * np.nan, labels))
