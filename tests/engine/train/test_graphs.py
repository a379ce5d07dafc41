"""Graphs, with a recording on the CPU in the place of CUDA's."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.loader.batches import Batch
from paribus.data.tasks.catalog import find_task
from paribus.engine.config.settings import Settings, updated
from paribus.engine.device import startup
from paribus.engine.device.world import World
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.model import encoder
from paribus.engine.model.noise import Noise
from paribus.engine.runs.run import Run
from paribus.engine.train import graphs, loss_scale
from paribus.engine.train.buckets import filled
from tests.engine.model.test_classifier import make_batch, make_classifier
from tests.engine.model.test_language_model import assert_same_gradients
from tests.engine.train.test_faults import assert_same_bits
from tests.support.gpus import CUDA
from tests.support.models import MIXTURE, OBJECTIVES, backward, make_model, random_batch
from tests.support.ops import poisoned_memory
from tests.support.recording import record_graphs
from tests.support.runs import assert_same_curves, run_here

NOISE = Noise(0.1, 0.2, seed=5)
LONG = {"train__steps": 16, "runtime__micro_batch_size": 4}


@pytest.fixture
def captures(monkeypatch):
    return record_graphs(monkeypatch)


@given(st.lists(st.integers(0, 510), min_size=1, max_size=70), st.sampled_from(OBJECTIVES), st.integers(0, 9))
def test_a_filled_batch_is_a_sound_one_and_wastes_little(lengths, objective, slack):
    batch, max_seqlen = random_batch(objective, lengths), max(lengths) + 2 + slack
    full = filled(batch, max_seqlen)
    sizes = np.diff(full.cu_seqlens)
    assert (sizes.min() >= 0, sizes.max() <= max_seqlen, full.cu_seqlens[-1]) == (True, True, len(full.tokens))
    assert full.positions.tolist() == [place for size in sizes for place in range(size)]
    assert len(set(full.target_rows)) == len(full.targets) > 0
    assert 0 <= len(full.tokens) - len(batch.tokens) < max(64, len(batch.tokens) / 32)
    assert [x.dtype for x in vars(full).values()] == [x.dtype for x in vars(batch).values()]


@pytest.mark.parametrize(("sequences", "max_seqlen"), [(32, 512), (32, 100)])
def test_partly_filled_batches_fall_into_few_buckets(sequences, max_seqlen):
    lengths = np.random.default_rng(0).integers(max_seqlen // 5, max_seqlen - 1, (300, sequences))
    batches = [filled(random_batch("mlm", each), max_seqlen) for each in lengths]
    assert len({(len(each.tokens), len(each.keys), len(each.targets)) for each in batches}) <= graphs.MAX_GRAPHS


def assert_filling_changes_nothing(model, batch):
    loss, grads = backward(model, batch, scale=1.0)
    with poisoned_memory():
        actual_loss, actual = backward(model, filled(batch, 80), scale=1.0)
    assert actual_loss == pytest.approx(loss, rel=1e-6)
    assert_same_gradients(actual, grads, 1e-5)


@pytest.mark.parametrize("objective", [*OBJECTIVES, "electra", MIXTURE])
@pytest.mark.parametrize(("backend", "lengths"), [("cpu", [1, 70, 9]), ("cpu", [30, 30]), ("triton", [9, 20])])
def test_filling_changes_no_loss_and_no_gradient(objective, backend, lengths):
    assert_filling_changes_nothing(make_model(objective, backend, noise=NOISE), random_batch(objective, lengths))


def test_nor_does_it_for_a_classifier_or_without_targets(corpus):
    model = make_classifier(["l2r", "r2l"], (), "mixture", NOISE)
    assert_filling_changes_nothing(model, make_batch(corpus, np.array([2, 0, 1], np.float32)))
    assert_filling_changes_nothing(make_model("mlm"), Batch.idle())
    assert_filling_changes_nothing(make_model("electra"), Batch.idle())


def assert_replays_change_no_bit(train, captures, folder, monkeypatch, least):
    train(folder / "replayed")
    assert not graphs.Graphs.has_failed
    assert sum(each.replays - 1 for each in captures[1:]) >= least  # beyond the proofs
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    train(folder / "eager")
    assert_same_bits(folder / "replayed", folder / "eager")


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_recorded_step_replays_on_other_data_bit_for_bit(objective, captures, corpus, tmp_path, monkeypatch):
    def train(out):
        run_here(corpus, out, objective=objective, train__precision="bf16", **LONG)

    assert_replays_change_no_bit(train, captures, tmp_path, monkeypatch, least=20)


@pytest.mark.parametrize("changes", [{"objective": "electra"}, {"objective": MIXTURE}, {"earlier_phases": "{l2r: 8}"}])
def test_so_does_a_step_with_draws_weights_or_prefixes(changes, captures, corpus, tmp_path, monkeypatch):
    def train(out):
        run_here(corpus, out, **changes, **LONG)

    assert_replays_change_no_bit(train, captures, tmp_path, monkeypatch, least=12)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has real graphs")
def test_so_does_a_step_of_interpreted_kernels_under_a_changing_loss_scale(captures, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "INITIAL", 64.0)
    monkeypatch.setattr(loss_scale, "GROWTH_INTERVAL", 1)
    options = {"runtime__backend": "triton", "train__precision": "fp16", "model__layers": 1, "train__steps": 3}
    options |= {"train__batch_size": 2, "train__seq_len": 24, "runtime__validation_sequences": 1}
    assert_replays_change_no_bit(lambda out: run_here(corpus, out, **options), captures, tmp_path, monkeypatch, least=2)


@pytest.mark.parametrize("task", ["rte", "stsb"])
def test_so_does_fine_tuning(task, captures, sources, glue, tmp_path, monkeypatch):
    def train(out):
        sizes = [
            "train.seq_len=32",
            "train.epochs=3",
            "train.batch_size=7",
            "runtime.device=cpu",
            "runtime.log_every=1",
        ]
        finetune([str(sources / "l2r"), str(sources / "r2l")], find_task(task), glue, out, finetune_settings(sizes))

    assert_replays_change_no_bit(train, captures, tmp_path, monkeypatch, least=10)


def test_graphs_change_a_run_by_rounding_only_and_a_resumed_one_not_at_all(finished_run, captures, corpus, tmp_path):
    run_here(corpus, tmp_path / "whole", runtime__profile="[4,5]")
    assert_same_curves(tmp_path / "whole", finished_run)
    assert "attention_backward" in (tmp_path / "whole" / "profile" / "table.txt").read_text()
    for limit in (1e-9, 1e-9, None):
        run_here(corpus, tmp_path / "broken", runtime__time_limit=limit)
    assert_same_bits(tmp_path / "broken", tmp_path / "whole")
    assert [Run(run).record().settings.runtime.graphs for run in (tmp_path / "whole", finished_run)] == [True, False]


@pytest.mark.parametrize(
    ("bake", "cause"),
    [
        (lambda keys: torch.tensor(keys.tolist()), "a replay differs"),
        (lambda keys: keys + 0 * keys[0].item(), "not permitted when stream is capturing"),
    ],
    ids=["a host value", "a wait"],
)
def test_a_baked_in_value_is_found_and_the_run_goes_on_aloud(
    bake, cause, captures, corpus, tmp_path, monkeypatch, capsys
):
    run_here(corpus, tmp_path / "sound", **LONG)
    forward = encoder.Encoder.forward

    def baking(module, inputs, *rest):
        return forward(module, replace(inputs, packing=replace(inputs.packing, keys=bake(inputs.packing.keys))), *rest)

    monkeypatch.setattr(encoder.Encoder, "forward", baking)
    run_here(corpus, tmp_path / "baked", **LONG)
    (said,) = (line for line in capsys.readouterr().err.splitlines() if "without CUDA graphs" in line)
    assert cause in said
    assert_same_bits(tmp_path / "baked", tmp_path / "sound")


@pytest.mark.parametrize(("error", "tries_again"), [(torch.OutOfMemoryError, True), (RuntimeError, False)])
def test_only_a_lack_of_memory_lets_the_next_run_try_again(error, tries_again, captures, corpus, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(graphs.CudaPool, "capture", refusal := mock.Mock(side_effect=error("no")))
        run_here(corpus, tmp_path / "first", **LONG)
    run_here(corpus, tmp_path / "second", **LONG)
    assert (refusal.call_count, bool(captures)) == (1, tries_again)


@pytest.mark.parametrize("bound", ["number", "memory"])
def test_graphs_are_bounded(bound, captures, corpus, tmp_path, monkeypatch):
    if bound == "number":
        monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    else:
        reserved = itertools.count(step=graphs.MAX_GROWTH * 2 // 3)
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: next(reserved))
    run_here(corpus, tmp_path, **LONG)
    assert len(captures) == 1 + 2  # the first sets the pool aside


def test_where_graphs_can_run(corpus, tmp_path, capsys):
    fit = updated(Settings(), {"runtime.backend": "triton", "train.attention": "fused"})
    assert startup.why_no_graphs(fit, World(CUDA)) is None
    assert startup.why_no_graphs(fit, World(CUDA, size=2))
    assert startup.why_no_graphs(updated(fit, {"train.attention": "sdpa"}), World(CUDA))
    assert startup.why_no_graphs(updated(fit, {"runtime.backend": "reference"}), World(CUDA))
    for wanted in ("auto", "true"):
        run_here(corpus, tmp_path / wanted, runtime__graphs=wanted, train__steps=1)
        assert ("they need a GPU" in capsys.readouterr().err) == (wanted == "true")
