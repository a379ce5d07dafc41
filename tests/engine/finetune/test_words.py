"""Labels on words, from a task's files to predictions."""

import json
from itertools import chain

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from paribus.data.loader.batches import Batch
from paribus.data.tasks.catalog import find_task
from paribus.data.tasks.conll import read_conll
from paribus.data.tasks.example_batches import ExampleBatches, encode, to_batch
from paribus.data.tasks.examples import Examples, read_examples
from paribus.engine.cli import app
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.grid.axes import grid_settings
from paribus.engine.finetune.grid.ensembling import ensemble
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.inference.load import load_model
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import to_device
from paribus.engine.model.noise import Noise
from paribus.engine.model.weights import initial_weight, initialize
from paribus.kernels import cpu
from tests.engine.train.test_graphs import assert_filling_changes_nothing, assert_replays_change_no_bit
from tests.support import models, runs
from tests.support.corpus import write_vocab
from tests.support.faults import finished_ranks
from tests.support.recording import record_graphs
from tests.support.tasks import write_own_task, write_word_task

# Some sentences are too long for it.
FIXED = ["train.seq_len=10", "train.precision=fp32", "runtime.device=cpu", "runtime.log_every=1"]
ONE_RUN = ["train.batch_size=21", "optim.lr=1e-2", "train.epochs=4", "seed=1"]


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    return write_word_task(tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="module")
def tune(sources, described):
    def tune(names, out, *overrides, task=described):
        settings = finetune_settings([*FIXED, *ONE_RUN, *overrides])
        finetune([str(sources / name) for name in names], find_task(str(task)), task.parent, out, settings)
        return out

    return tune


@pytest.fixture(scope="module")
def joint(tune, tmp_path_factory):
    return tune(["l2r", "r2l"], tmp_path_factory.mktemp("joint"))


def stored(path):
    return json.loads(path.read_text())


def predicted(*arguments):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    return result.stdout_bytes.decode()


def tagger(objectives, noise=Noise(), combine=None):  # noqa: B008
    head = TaskHead("task", 1, ("a", "b", "c"), combine=combine, level="word")
    model = Classifier(models.SHAPE, objectives, head, Compute(cpu, torch.float32), noise)
    initialize(model, 0, {})
    return model


def batch_of(corpus, *sentences):
    labels = np.arange(sum(map(len, sentences)), dtype=np.int32) % 3
    return to_batch(
        encode(Examples.of(list(sentences), labels, "word"), corpus.tokenizer, 80), np.arange(len(sentences))
    )


def test_it_follows_transformers_step_for_step(tune, described, corpus, tmp_path):
    import transformers

    torch.manual_seed(0)
    twin = transformers.BertForTokenClassification(models.transformers_config(num_labels=4))
    twin.classifier.weight.data = initial_weight("members.0.classifier.weight", torch.Size([4, 32]), 1)
    twin.save_pretrained(tmp_path / "bert")
    write_vocab(tmp_path / "bert" / "vocab.txt")
    options = ["model.dropout=0", "model.attention_dropout=0", "train.seq_len=32", "runtime.micro_batch_size=8"]
    tune([tmp_path / "bert"], tmp_path / "run", "optim.lr=1e-3", "train.epochs=2", *options)

    train, tokenizer = read_examples(find_task(str(described)), tmp_path, "train"), corpus.tokenizer
    batches = ExampleBatches(encode(train, tokenizer, 32), seed=1, batch_size=21, micro_batch_size=21)
    optimizer, schedule = models.transformers_optimizer(twin, 1e-3, warmup=1, steps=8)
    for step, line in zip(range(8), runs.lines(tmp_path / "run"), strict=True):
        loss = twin(**models.padded_for(twin, "mlm", batches[step].micro_batches[0])).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        assert (line["loss"], line["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


@pytest.mark.parametrize(
    ("objectives", "changed"),
    [(["l2r"], [0, 1, 1]), (["r2l"], [1, 1, 0]), (["mlm"], [1, 1, 1]), (["l2r", "r2l"], [1, 1, 1])],
)
def test_a_word_is_read_where_all_of_it_has_been_seen(objectives, changed, corpus):
    model = tagger(objectives, combine="mixture" if objectives[1:] else None)
    first, *others = (
        model.outputs(to_device(batch_of(corpus, ("babu", word, "debu")), models.CPU))
        for word in ("fibu.gobu", "kubu.gobu", "fibu.kubu")
    )
    assert [(each != first).any(1).tolist() for each in others] == [changed] * 2


def test_filling_a_batch_for_a_graph_changes_nothing(corpus):
    model = tagger(["l2r", "r2l"], Noise(0.1, 0.2), "concatenation")
    assert_filling_changes_nothing(model, batch_of(corpus, ("babu.", "debu"), ("fibu.gobu",) * 5))
    assert_filling_changes_nothing(model, batch_of(corpus, ("babu.",), ("debu",)))
    assert_filling_changes_nothing(model, Batch.idle())


def test_a_recorded_step_replays_bit_for_bit(tune, tmp_path, monkeypatch):
    def train(out):
        tune(["l2r", "r2l"], out, "train.batch_size=4", "train.epochs=0.5")

    assert_replays_change_no_bit(train, record_graphs(monkeypatch), tmp_path, monkeypatch, least=3)


def test_two_ranks_follow_one(joint, sources, described, tmp_path):
    command = "finetune", sources / "l2r", sources / "r2l", "--task", described, "--out", tmp_path
    finished_ranks(2, *command, *FIXED, *ONE_RUN)
    runs.assert_same_curves(tmp_path, joint)
    assert (tmp_path / "dev.tsv").read_text() == (joint / "dev.tsv").read_text()


def test_a_run_learns_and_leaves_a_file_for_conlleval(joint, described):
    dev, result = Splits.read(task := find_task(str(described)), joint), stored(joint / "result.json")
    true, found = (read_conll(joint / "dev.tsv", label=column) for column in "23")
    assert (true.sentences, true.labels) == (dev.examples["dev"].texts, [task.labels[each] for each in dev.dev_labels])
    assert (result["examples"], result["words"]) == (64, len(true.labels))
    assert result["score"] == dev.dev_score(np.eye(4)[list(map(task.labels.index, found.labels))]) > 90
    assert predicted(joint, described.with_name("entities-dev.conll"), "--label", 2) == (joint / "dev.tsv").read_text()


def test_every_word_gets_a_prediction(joint):
    model, sentences = load_model(str(joint), "cpu"), [["babu", "\u200d", ""], [], ["debu."] * 100]
    found = model.predict(sentences)
    assert [tuple(each.shape) for each in found] == [(3, 4), (0, 4), (100, 4)]
    torch.testing.assert_close(found[2], model.predict([["debu."] * 4])[0].repeat(25, 1))
    assert model.predict([]) == []
    with pytest.raises(UserError, match="an example is a list of them"):
        model.predict(["babu debu"])


def test_grids_and_their_ensemble(joint, sources, described, tmp_path):
    splits = Splits.read(task := find_task(str(described)), tmp_path).with_tests(tmp_path)
    settings, axes = grid_settings([*FIXED, *ONE_RUN])
    grids, (trial,) = [Grid(tmp_path / name) for name in ("joint", "alone", "both")], axes.trials()
    for names, grid in zip((["l2r", "r2l"], ["mlm"]), grids, strict=False):
        search([str(sources / name) for name in names], [task], tmp_path, grid, settings, axes)
    ensemble(grids[:2], grids[2])
    first, second, both = map(Grid.result, grids, ["entities"] * 3, [trial.name, trial.name, "best"])

    assert first.facts.score == stored(joint / "result.json")["score"]
    assert both.facts.score == splits.dev_score((first.predictions["dev"] + second.predictions["dev"]) / 2)
    test = torch.cat(load_model(str(joint), "cpu").predict(splits.examples["test"].texts))
    assert first.predictions["test"] == pytest.approx(test.numpy(), abs=1e-5)
    train = encode(splits.examples["train"], load_model(str(joint), "cpu")._tokenizer, 10).work
    encoder = 6 * 2 * 32 * (12 * 32 * train.tokens + 2 * train.pairs)
    assert second.facts.flops == 4 * (encoder + 6 * train.targets * 32 * 4)


def test_only_what_an_earlier_release_would_misread_has_a_new_version(joint, tune, sources, described, tmp_path):
    plain, macro = (write_own_task(tmp_path, name, metric=name, rows=6) for name in ("accuracy", "macro_f1"))
    for run, version in [(joint, 3), (tune(["mlm"], tmp_path / "run", task=plain), 2)]:
        record, manifest = stored(run / "run.json"), stored(next(run.glob("checkpoints/*/checkpoint.json")))
        assert (record["version"], manifest["version"]) == (version, version)
        assert ("level" in record["tuning"]["head"]) == (version == 3)
    tasks = [find_task(str(each)) for each in (plain, macro, described)]
    search([str(sources / "mlm")], tasks, tmp_path, Grid(tmp_path / "grid"), *grid_settings([*FIXED, *ONE_RUN]))
    records = [stored(tmp_path / "grid" / task.name / "task.json") for task in tasks]
    assert [(each["version"], "sentences" in each) for each in records] == [(2, False), (3, True), (3, True)]


def test_sentences_are_split_at_spaces_and_only_a_conll_file_keeps_formulas(joint, tmp_path):
    (file := tmp_path / "texts.txt").write_text('=1+1 babu\n\n@ada "\x1b[2J -1\n')
    lines = [line.partition("\t")[0] for line in predicted(joint, file).splitlines()]
    assert lines == ["'=1+1", "babu", "", "", "'@ada", "'\"_[2J", "-1", ""]
    predicted(joint, file, "--out", tmp_path / "new" / "tags.conll")
    assert list(chain(*read_conll(tmp_path / "new" / "tags.conll").sentences)) == file.read_text().split()
    (table := tmp_path / "table.txt").write_text("id\tbody\n1\tbabu\n2\tdebu\n\n3\tfibu\n")
    assert predicted(joint, table, "--column", "body").split()[::2] == ["babu", "debu", "fibu"]
    with pytest.raises(UserError, match="--label is for a CoNLL file"):
        predicted(joint, file, "--label", 2)
    with pytest.raises(UserError, match="a column is a number"):
        predicted(joint, tmp_path / "new" / "tags.conll", "--column", "word")
