import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from paribus.data.corpus.corpus import Corpus
from paribus.data.io.errors import DataError
from paribus.data.loader.batches import TrainingBatches
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.inference.evaluation import evaluate
from paribus.engine.runs.run import Run
from paribus.engine.train import loss_scale
from paribus.kernels import cpu
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.unavailable import BackendUnavailable
from tests.support import models
from tests.support.corpus import make_corpus, unigram_entropy
from tests.support.ops import assert_near
from tests.support.runs import column, lines, run_here, weights

objectives = pytest.mark.parametrize("objective", models.OBJECTIVES)


@objectives
def test_twenty_steps_follow_transformers_with_torchs_adamw(objective, corpus, tmp_path):
    no_dropout = {"model__dropout": 0, "model__attention_dropout": 0}
    run_here(corpus, tmp_path, objective=objective, train__steps=20, optim__warmup=0.2, optim__clip=0.9, **no_dropout)

    shape = Run(tmp_path).record().shape
    twin = models.transformers_twin(objective, models.initial_weights(shape, 0), shape)
    optimizer, schedule = models.transformers_optimizer(twin, 1e-2, warmup=4, steps=20)
    sequences = corpus.sequences("train", 48)
    batches = TrainingBatches(sequences, corpus.tokenizer, objective, seed=0, batch_size=7, micro_batch_size=7)

    for step, line in zip(range(20), lines(tmp_path), strict=True):
        loss = models.transformers_loss(twin, objective, batches[step].micro_batches)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.9)
        expected = {"step": step + 1, "loss": loss.item(), "grad_norm": norm.item(), "lr": schedule.get_last_lr()[0]}
        assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-4)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    assert max(column(tmp_path, "grad_norm")) > 0.9
    ours = weights(tmp_path)
    for name, expected in models.in_our_names(twin.state_dict(), ours).items():
        assert_near(ours[name], expected, 2e-3, name)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_micro_batch_size_changes_only_rounding(size, corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path, runtime__micro_batch_size=size)
    assert min(column(finished_run, "grad_norm")) > 1  # clipping is active
    for key in ("loss", "grad_norm", "validation_loss"):
        assert column(tmp_path, key) == pytest.approx(column(finished_run, key), rel=1e-4)


@objectives
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-3)])
def test_training_on_triton_matches_the_reference(objective, precision, tolerance, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "INITIAL", 1024.0)
    options = {"objective": objective, "train__precision": precision, "train__steps": 2, "optim__warmup": 0}
    options |= {"model__layers": 1, "train__batch_size": 3, "runtime__validation_sequences": 2}
    for backend in ("triton", "reference"):
        run_here(corpus, tmp_path / backend, runtime__backend=backend, runtime__device="auto", **options)
    for key in ("loss", "grad_norm", "validation_loss"):
        assert column(tmp_path / "triton", key) == pytest.approx(column(tmp_path / "reference", key), rel=tolerance)


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        # With 15% of the targets, it needs more steps. Short sequences let it find its neighbours sooner.
        ("mlm", {"model__layers": 1, "train__steps": 300, "train__seq_len": 8, "train__batch_size": 64}),
        ("l2r", {"train__precision": "fp16"}),
        ("r2l", {"train__precision": "bf16"}),
        ("r2l", {"train__attention": "sdpa", "optim__name": "lamb", "optim__lr": 0.1}),
    ],
)
def test_it_learns_from_context(objective, options, corpus, tmp_path):
    """Frequencies alone give the unigram entropy. Copying what `mlm` leaves visible gains under 0.5 more."""
    run_here(corpus, tmp_path, objective=objective, **{"train__steps": 60, "optim__warmup": 0.1} | options)
    assert column(tmp_path, "validation_loss")[-1] < unigram_entropy(corpus) - 1


def test_each_dropout_gets_its_own_rate_in_every_step_and_none_in_validation(corpus, tmp_path, monkeypatch):
    rates = []

    def watched(op):
        def call(*arguments):
            rates.extend(each.rate for each in arguments if isinstance(each, Dropout))
            return op(*arguments)

        return call

    for name in ("embedding", "attention", "residual_norm"):
        monkeypatch.setattr(cpu, name, watched(getattr(cpu, name)))
    options = {"model__layers": 1, "train__steps": 2, "runtime__validate_every": 1, "runtime__validation_sequences": 1}
    run_here(corpus, tmp_path, model__dropout=0.1, model__attention_dropout=0.3, **options)
    step, validation = [0.1, 0.3, 0.1, 0.1], [0] * 4
    assert rates == (step + validation) * 2


def test_metrics_and_tensorboard(corpus, tmp_path):
    run_here(corpus, tmp_path, train__steps=5, runtime__log_every=2, runtime__validate_every=3)
    logged = lines(tmp_path)
    assert [line["step"] for line in logged] == [2, 4, 5]
    progress, speed = {"step", "tokens", "targets"}, {"tokens_per_s", "tflops", "peak_memory_bytes", "data_wait_s"}
    assert set(logged[0]) == {"loss", "lr", "grad_norm", *progress, *speed}
    assert [line["step"] for line in lines(tmp_path, "validation_loss")] == [3, 5]
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx(column(tmp_path, "loss"))
    assert (tmp_path / "status").read_text() == "finished\n"


def test_an_epoch_sees_every_token_once(corpus, tmp_path):
    sequences = corpus.sequences("train", 48)
    run_here(corpus, tmp_path, train__steps=None, train__epochs=1, train__batch_size=1, model__layers=1)
    stored = sum(shard.tokens for shard in corpus.shards("train"))
    assert column(tmp_path, "tokens")[-1] == stored + 2 * len(sequences)


def test_the_record_shows_that_only_the_objective_differs(corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path / "r2l", objective="r2l")
    run_here(corpus, tmp_path / "seed", seed=1)
    mlm, r2l, seed = (
        json.loads((r / "run.json").read_text()) for r in (finished_run, tmp_path / "r2l", tmp_path / "seed")
    )
    for key in ("initial_weights_hash", "data_order_hash"):
        assert mlm[key] == r2l[key] != seed[key]
    assert (mlm["corpus_fingerprint"], mlm["tokenizer_fingerprint"]) == (
        corpus.fingerprint,
        corpus.tokenizer.fingerprint,
    )
    assert mlm["launches"][0]["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert "auto" not in json.dumps(mlm["settings"])


def test_evaluate_repeats_the_runs_validation_loss(corpus, finished_run):
    assert evaluate(str(finished_run), corpus.path, 1024).loss == pytest.approx(
        column(finished_run, "validation_loss")[0]
    )
    assert evaluate(str(finished_run), corpus.path, 2).sequences == 2


def test_a_corpus_without_validation_trains_but_cannot_be_evaluated(tmp_path):
    corpus = make_corpus(tmp_path / "corpus", validation=0)
    assert run_here(corpus, tmp_path / "run") == "finished"
    with pytest.raises(UserError, match=r"no validation split.* --validation above 0"):
        evaluate(str(tmp_path / "run"), corpus.path, 10)


def test_one_document_is_not_blamed_on_the_share_that_is_held_out(finished_run, tmp_path):
    with pytest.raises(UserError, match="One document cannot be split"):
        evaluate(str(finished_run), make_corpus(tmp_path, documents=1, validation=0.5).path, 10)


def test_a_rank_verifies_its_own_share_of_the_shards(tmp_path, monkeypatch):
    shard = make_corpus(tmp_path / "corpus").path / "validation-00000.bin"
    shard.write_bytes(shard.read_bytes()[2:] + shard.read_bytes()[:2])
    corpus = Corpus.open(shard.parent)
    for name, value in {"WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert run_here(corpus, tmp_path / "first", train__steps=1) == "finished"
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(DataError, match=r"validation-00000\.bin is damaged"):
        run_here(corpus, tmp_path / "second")


def test_overflow_skips_the_update_but_not_the_schedule(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "INITIAL", 2.0**24)
    run_here(corpus, tmp_path, train__precision="fp16", train__steps=12)
    skipped = [line["step"] for line in lines(tmp_path, "skipped")]
    manifest = Run(tmp_path).checkpoints.newest(print).manifest
    assert skipped[0] == 1
    assert 0 < manifest.updates == 12 - len(skipped)
    assert manifest.loss_scale.value == 2.0 ** (24 - len(skipped))
    assert column(tmp_path, "lr")[:3] == [0, 5e-3, 1e-2]
    assert [line["step"] for line in lines(tmp_path) if line["grad_norm"] is None] == skipped


@pytest.mark.parametrize(("precision", "cause"), [("fp16", "loss scale of 1"), ("fp32", "not finite")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(precision, cause, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "INITIAL", 256.0)
    options = {"train__precision": precision, "train__steps": 50, "runtime__checkpoint_every": 1, "optim__warmup": 1}
    with pytest.raises(TrainingError, match=cause):
        run_here(corpus, tmp_path, optim__lr=1e30, **options)
    assert (tmp_path / "status").read_text() == "failed\n"
    assert [path.name for path in Run(tmp_path).checkpoints.paths()] == ["step-00000002", "step-00000001"]
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train__seq_len": 81}, "train.seq_len is 81, but the model has .*80 positions"),
        ({"runtime__backend": "cpu", "train__precision": "fp16"}, "no fp16"),
        ({"runtime__optimizer": "apex"}, "apex needs a GPU"),
        ({"model__hidden": 65536, "model__heads": 1024, "model__layers": 100}, "Choose a smaller model"),
    ],
)
def test_impossible_runs_are_refused_before_anything_is_made(options, message, corpus, tmp_path):
    with pytest.raises((UserError, BackendUnavailable), match=message):
        run_here(corpus, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_diverging_in_the_last_update_is_no_finish(corpus, tmp_path):
    with pytest.raises(TrainingError, match="validation loss is not finite"):
        run_here(corpus, tmp_path, optim__lr=1e30, optim__warmup=0, train__steps=1)
    assert (tmp_path / "status").read_text() == "failed\n"


def test_a_damaged_shard_is_refused(finished_run, tmp_path):
    corpus = make_corpus(tmp_path / "corpus")
    for path in corpus.path.glob("*.bin"):
        path.write_bytes(bytes(20) + path.read_bytes()[20:])
    with pytest.raises(DataError, match="checksum"):
        evaluate(str(finished_run), corpus.path, 8)
    with pytest.raises(DataError, match="checksum"):
        run_here(corpus, tmp_path / "run")


def test_a_folder_of_other_files_is_left_alone(corpus, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    for out in (tmp_path, tmp_path / "thesis.tex", corpus.path):
        with pytest.raises(UserError, match="new or empty folder"):
            run_here(corpus, out)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("thesis.tex", "precious")]
