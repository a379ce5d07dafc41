import errno
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch

from paribus.data.corpus.corpus import Corpus
from paribus.data.loader.batches import TrainingBatches
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.runs import checkpoint
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_model
from paribus.engine.train import loop, loss_scale
from paribus.engine.train.step import Trainer
from tests.support.corpus import make_corpus
from tests.support.runs import column, lines, run_here, weights


@pytest.fixture
def run(finished_run, tmp_path):
    """Has checkpoints of steps 2, 4 and 6."""
    return shutil.copytree(finished_run, tmp_path / "run")


def step(run, number):
    return run / "checkpoints" / f"step-{number:08d}"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def assert_same_run(actual, expected):
    torch.testing.assert_close(weights(actual), weights(expected), rtol=0, atol=0)
    for key in ("loss", "grad_norm", "lr", "tokens"):
        assert column(actual, key) == column(expected, key)


@pytest.mark.parametrize(
    "options",
    [
        {"train__precision": "fp32", "train__batch_size": 40},  # stops inside the second epoch too
        {"train__precision": "bf16", "optim__name": "lamb"},
        {"train__precision": "fp16"},
        {"train__attention": "sdpa"},
    ],
    ids=str,
)
def test_stopping_after_every_step_changes_no_bit(options, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "GROWTH_INTERVAL", 2)
    run_here(corpus, tmp_path / "whole", **options)
    statuses = [run_here(corpus, tmp_path / "broken", runtime__time_limit=1e-9, **options) for _ in range(6)]
    assert statuses == ["stopped"] * 5 + ["finished"]
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert column(tmp_path / "broken", "loss_scale") == column(tmp_path / "whole", "loss_scale")
    assert [launch.step for launch in Run(tmp_path / "broken").record().launches] == list(range(6))
    assert len(Run(tmp_path / "broken").checkpoints.paths()) == 3


def test_milestones_stay_even_when_a_later_launch_forgets_them(corpus, tmp_path):
    options = {"train__steps": 9, "runtime__checkpoint_every": 2, "runtime__keep_checkpoints": 2}
    for _ in range(4):
        run_here(corpus, tmp_path, runtime__milestones="1,3,7", runtime__time_limit=1e-9, **options)
    run_here(corpus, tmp_path, runtime__milestones=5, **options)
    assert Run(tmp_path).checkpoints.paths() == [step(tmp_path, number) for number in (9, 8, 5, 3, 1)]


@pytest.mark.parametrize("lose", [Path.unlink, flip_a_byte])
def test_a_checkpoint_without_its_optimizer_stays_a_model_and_takes_no_sound_ones_place(lose, corpus, tmp_path):
    options = {"runtime__milestones": 1, "runtime__checkpoint_every": 0, "runtime__keep_checkpoints": 3}
    for _ in range(4):
        run_here(corpus, tmp_path, runtime__time_limit=1e-9, **options)
    before = weights(step(tmp_path, 1))
    for number in (1, 3):
        lose(step(tmp_path, number) / "optimizer.safetensors")
    run_here(corpus, tmp_path, **options)
    assert sorted((tmp_path / "checkpoints").iterdir()) == [step(tmp_path, number) for number in (1, 2, 3, 4, 6)]
    torch.testing.assert_close(weights(step(tmp_path, 1)), before, rtol=0, atol=0)


def test_a_run_says_what_it_sets_aside_and_calls_only_damage_damage(run, corpus, capsys):
    shutil.rmtree(step(run, 6))
    (step(run, 4) / "optimizer.safetensors").unlink()
    shutil.copytree(step(run, 2), step(run, 1))
    flip_a_byte(step(run, 1) / "model.safetensors")
    run_here(corpus, run, runtime__checkpoint_every=2)
    said = capsys.readouterr().err
    for number, suffix in ((1, ".damaged"), (4, ".replaced")):
        assert f"Renamed {step(run, number)} to {step(run, number).name}{suffix}" in said
        assert step(run, number).with_suffix(suffix).is_dir()


def test_a_late_step_starts_without_replaying_the_earlier_ones(run, corpus, monkeypatch):
    asked, make = [], TrainingBatches.__getitem__
    monkeypatch.setattr(TrainingBatches, "__getitem__", lambda self, at: asked.append(at) or make(self, at))
    shutil.rmtree(step(run, 6))
    run_here(corpus, run)
    assert asked == [4, 5]


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_a_touched_corpus_costs_no_step_and_no_bit(runs_ahead, corpus, finished_run, tmp_path, monkeypatch, capsys):
    copy, make = Corpus.open(shutil.copytree(corpus.path, tmp_path / "corpus")), TrainingBatches.__getitem__

    def touch_at_the_fourth(batches, at):
        if at == 3:
            for shard in copy.path.glob("train-*.bin"):
                os.utime(shard, (0, 0))
        return make(batches, at)

    monkeypatch.setitem(loop.RUNS_AHEAD, "cpu", runs_ahead)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingBatches, "__getitem__", touch_at_the_fourth)
        assert run_here(copy, tmp_path / "run") == "stopped"
    assert ".bin changed while it was in use" in capsys.readouterr().err
    assert Run(tmp_path / "run").checkpoints.paths() == [step(tmp_path / "run", 3)]
    assert run_here(copy, tmp_path / "run") == "finished"
    assert_same_run(tmp_path / "run", finished_run)


def test_a_finished_run_is_left_as_it_is_however_it_was_tidied(run, corpus, finished_run):
    assert run_here(corpus, run) == "finished"
    (step(run, 6) / "optimizer.safetensors").unlink()
    assert run_here(corpus, run) == "finished"
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="would erase its log"):
        run_here(corpus, run)
    assert (run / "metrics.jsonl").read_text() == (finished_run / "metrics.jsonl").read_text()


def test_a_kill_leaves_a_torn_log_and_half_a_checkpoint(run, corpus, finished_run):
    step(run, 6).rename(run / "checkpoints" / ".step-00000006-0a.partial")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 3, "lo')
    run_here(corpus, run)
    assert_same_run(run, finished_run)
    assert [line["step"] for line in lines(run)] == [1, 2, 3, 4, 5, 6]
    assert len(list((run / "checkpoints").iterdir())) == 3


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "checkpoint.json", "tokenizer.json"])
def test_a_damaged_checkpoint_is_named_skipped_and_kept(name, run, corpus, finished_run, capsys):
    shutil.rmtree(step(run, 6))
    flip_a_byte(step(run, 4) / name)
    run_here(corpus, run)
    assert f"Skipping the checkpoint step-00000004: {step(run, 4) / name}" in capsys.readouterr().err.replace(
        "Cannot read ", ""
    )
    assert_same_run(run, finished_run)
    assert (step(run, 4).with_suffix("" if name.startswith("optimizer") else ".damaged") / name).exists()


def test_with_no_sound_checkpoint_the_run_does_not_start_over(run, corpus):
    for number in (2, 4, 6):
        (step(run, number) / "model.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"No checkpoint .* is sound"):
        run_here(corpus, run)
    assert len(lines(run)) == 6


def test_a_later_format_is_refused_and_not_skipped(run, corpus):
    manifest = step(run, 6) / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match="Upgrade paribus"):
        run_here(corpus, run)


def test_a_checkpoint_opens_alone_and_without_its_optimizer(run, tmp_path, finished_run):
    alone = step(run, 6).rename(tmp_path / "alone")
    (alone / "optimizer.safetensors").unlink()
    torch.testing.assert_close(open_model(str(alone)).weights, weights(finished_run), rtol=0, atol=0)


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("")])
def test_a_lost_record_comes_back_from_a_checkpoint(lose, run, corpus, finished_run):
    shutil.rmtree(step(run, 6))
    lose(run / "run.json")
    assert open_model(str(run)).objective == "mlm"
    run_here(corpus, run)
    assert_same_run(run, finished_run)


def test_a_full_disk_keeps_the_last_checkpoint(run, corpus, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.rmtree(step(run, 6))
    monkeypatch.setattr(checkpoint, "save_file", no_space)
    with pytest.raises(TrainingError, match="No space left"):
        run_here(corpus, run)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-00000002", "step-00000004"]


def test_other_mathematics_is_refused_with_the_difference(run, corpus, tmp_path):
    with pytest.raises(UserError, match=r"seed: 0 then, 3 now\n  optim.lr: 0.01 then, 0.5 now"):
        run_here(corpus, run, seed=3, optim__lr=0.5, runtime__log_every=5)
    with pytest.raises(UserError, match="Give the same corpus"):
        run_here(make_corpus(tmp_path / "other", seed=1), run)


def test_auto_keeps_what_the_run_began_with(corpus, tmp_path):
    run_here(corpus, tmp_path, train__precision="fp16", train__attention="sdpa", runtime__time_limit=1e-9)
    run_here(corpus, tmp_path, train__precision="auto", train__attention="auto")
    train = Run(tmp_path).record().settings.train
    assert (train.precision, train.attention) == ("fp16", "sdpa")


def test_a_second_process_is_refused(run, corpus):
    with closing(Run(run)) as holder:
        holder.claim()
        with pytest.raises(UserError, match="Another process"):
            run_here(corpus, run)


def test_a_stop_file_is_honoured_once(corpus, tmp_path):
    (tmp_path / "STOP").touch()
    assert run_here(corpus, tmp_path) == "stopped"
    assert (tmp_path / "status").read_text() == "stopped\n"
    assert run_here(corpus, tmp_path) == "finished"


def test_a_checkpoint_of_another_corpus_is_refused(run, corpus, tmp_path):
    run_here(make_corpus(tmp_path / "other", seed=1), tmp_path / "foreign")
    shutil.copytree(step(tmp_path / "foreign", 6), step(run, 6), dirs_exist_ok=True)
    with pytest.raises(UserError, match="step-00000006 was trained on other data"):
        run_here(corpus, run)


def test_a_checkpoint_that_cannot_be_pruned_ends_no_run(corpus, tmp_path, monkeypatch, capsys):
    def busy(*_, **__):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr("os.unlink", busy)
    monkeypatch.setattr(Path, "unlink", lambda *_, **__: None)
    assert run_here(corpus, tmp_path, runtime__checkpoint_every=2, runtime__keep_checkpoints=1) == "finished"
    assert capsys.readouterr().err.count("Cannot delete") == 2


def test_weights_that_are_not_finite_replace_no_checkpoint(corpus, tmp_path, monkeypatch):
    take = Trainer.step

    def spoil(trainer, *arguments):
        outcome = take(trainer, *arguments)
        if trainer.optimizer.updates == 2:
            next(trainer.module.parameters()).data[-1, -1] = torch.nan
        return outcome

    monkeypatch.setattr(Trainer, "step", spoil)
    with pytest.raises(TrainingError, match="weights are not finite"):
        run_here(corpus, tmp_path, runtime__checkpoint_every=1, runtime__keep_checkpoints=1)
    assert Run(tmp_path).checkpoints.paths() == [step(tmp_path, 1)]
