"""Faults in real processes: kills, signals, overflow and a full disk."""

import shutil

import pytest
import torch

from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.runs.run import Run
from tests.support.corpus import make_corpus
from tests.support.faults import KILLED, fork, forked, forked_ranks, kill_until_done
from tests.support.runs import assert_same_curves, column, lines, pretrain_arguments, wait_for, weights

SAVING = {"runtime__checkpoint_every": 2, "runtime__keep_checkpoints": 2}
TUNING = ["train.seq_len=32", "train.epochs=2", "train.batch_size=16", "runtime.device=cpu", "runtime.log_every=1"]


def assert_same_bits(actual, expected):
    for key in ("step", "loss", "grad_norm", "lr", "tokens", "loss_scale"):
        assert [line.get(key) for line in lines(actual)] == [line.get(key) for line in lines(expected)]
    first, second = (Run(run).checkpoints.newest(pytest.fail) for run in (actual, expected))
    assert (first.manifest.files, first.manifest.loss_scale) == (second.manifest.files, second.manifest.loss_scale)
    assert (actual / "status").read_text() == "finished\n"


def saved_steps(run):
    return sorted(int(path.name.removeprefix("step-")) for path in Run(run).checkpoints.paths())


@pytest.mark.parametrize(("precision", "stride"), [("fp32", 2), ("fp16", 3)])
def test_killed_at_any_write_it_ends_with_the_same_bits(precision, stride, corpus, tmp_path):
    options = SAVING | {"train__precision": precision, "train__steps": 8}
    forked(*pretrain_arguments(corpus, tmp_path / "whole", **options))
    assert kill_until_done(*pretrain_arguments(corpus, tmp_path / "broken", **options), stride=stride) > 15 / stride
    assert_same_bits(tmp_path / "broken", tmp_path / "whole")
    assert not list((tmp_path / "broken").rglob("*.partial"))


def test_three_killed_ranks_keep_their_bits_and_loss_scale_in_fp16(corpus, tmp_path):
    def train(name, fault=""):
        arguments = pretrain_arguments(corpus, tmp_path / name, train__precision="fp16", runtime__checkpoint_every=3)
        return [ended.status for ended in forked_ranks(3, *arguments, fault=fault)]

    assert (train("whole"), train("broken", "kill:5"), train("broken")) == ([0] * 3, [KILLED] * 3, [0] * 3)
    assert column(tmp_path / "whole", "loss_scale")[-1] == 2048
    assert_same_bits(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize("fault", ["sigterm:3@1", "ctrl-c:3@2"])
def test_a_signal_to_one_rank_saves_on_all_and_fewer_ranks_go_on(fault, corpus, finished_run, tmp_path):
    assert [ended.status for ended in forked_ranks(3, *pretrain_arguments(corpus, tmp_path), fault=fault)] == [0] * 3
    assert ((tmp_path / "status").read_text(), saved_steps(tmp_path)) == ("stopped\n", [4])
    assert [ended.status for ended in forked_ranks(2, *pretrain_arguments(corpus, tmp_path))] == [0] * 2
    assert_same_curves(tmp_path, finished_run)


def test_a_corpus_that_changes_under_one_rank_saves_on_all_and_is_named_once(corpus, finished_run, tmp_path):
    ends = forked_ranks(2, *pretrain_arguments(corpus, tmp_path), fault="touch-corpus:4@1")
    assert [(ended.status, ended.output.count("The shard changed")) for ended in ends] == [(0, 1), (0, 0)]
    assert ((tmp_path / "status").read_text(), saved_steps(tmp_path)) == ("stopped\n", [3])
    forked(*pretrain_arguments(corpus, tmp_path))
    assert_same_curves(tmp_path, finished_run)


def test_damage_that_one_rank_finds_ends_all_ranks_and_is_named_once(tmp_path):
    corpus = make_corpus(tmp_path / "corpus")
    shard = corpus.path / "validation-00000.bin"
    shard.write_bytes(shard.read_bytes()[2:] + shard.read_bytes()[:2])
    arguments = pretrain_arguments(corpus, tmp_path / "run")
    ends = forked_ranks(2, *arguments, TORCHELASTIC_ERROR_FILE=str(tmp_path / "rank" / "error.json"))
    assert [ended.status for ended in ends] == [2, 2]
    assert "".join(ended.output for ended in ends).count(f"{shard} is damaged") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("dead", [0, 1])
def test_when_a_rank_dies_the_other_says_to_run_the_command_again(dead, corpus, tmp_path):
    ends = forked_ranks(2, *pretrain_arguments(corpus, tmp_path), fault=f"kill:2@{dead}")
    assert (ends[dead].status, ends[1 - dead].status) == (KILLED, 1)
    assert "run the same command again" in ends[1 - dead].output
    assert "Traceback" not in ends[1 - dead].output


def test_a_time_limit_saves_on_all_ranks(corpus, tmp_path):
    ends = forked_ranks(2, *pretrain_arguments(corpus, tmp_path, runtime__time_limit=1e-9))
    assert ([ended.status for ended in ends], saved_steps(tmp_path)) == ([0, 0], [1])


def test_a_second_process_is_refused_and_a_stop_file_ends_the_first(corpus, tmp_path):
    arguments = pretrain_arguments(corpus, tmp_path, train__steps=10**6)
    first = fork(*arguments)
    try:
        wait_for(lambda: (tmp_path / "metrics.jsonl").exists())
        assert "Another process is training" in forked(*arguments, status=2).output
    finally:
        (tmp_path / "STOP").touch()
    assert (first().status, saved_steps(tmp_path)) == (75, [len(column(tmp_path, "loss"))])


@pytest.mark.parametrize(
    ("fault", "precision", "cause"),
    [
        ("nan:3", "fp32", "is not finite"),
        ("endless-overflow:3", "fp16", "overflows even with a loss scale of 1"),
        ("disk-full-for-checkpoints:3", "fp32", "File too large"),
        ("disk-full:3", "fp32", "File too large"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_last_good_checkpoint(fault, precision, cause, corpus, tmp_path):
    arguments = pretrain_arguments(corpus, tmp_path, train__precision=precision, train__steps=16, **SAVING)
    output = forked(*arguments, fault=fault, status=1).output
    assert cause in output.splitlines()[-1]
    assert "Traceback" not in output
    assert saved_steps(tmp_path) == [2]
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())
    forked(*arguments)
    assert [line["step"] for line in lines(tmp_path)] == list(range(1, 17))


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content[:8] + b"\xff" * 99 + content[107:]]
)
def test_a_damaged_checkpoint_is_named_and_the_run_does_not_start_over(damage, corpus, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    for path in run.glob("checkpoints/*/model.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    output = forked(*pretrain_arguments(corpus, run), status=2).output
    assert output.count("model.safetensors is damaged") == len(saved_steps(run)) == 3


def test_it_falls_back_from_a_damaged_checkpoint_and_says_so(corpus, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "checkpoints" / "step-00000006" / "model.safetensors").write_bytes(b"")
    output = forked(*pretrain_arguments(corpus, run)).output
    assert "Skipping the checkpoint step-00000006" in output
    assert "Resuming from step 4" in output
    assert (run / "checkpoints" / "step-00000006.damaged").is_dir()
    assert [line["step"] for line in lines(run, "checkpoint_s")][-1] == 6


def test_a_slow_loader_shows_as_waiting(corpus, tmp_path):
    forked(*pretrain_arguments(corpus, tmp_path, train__steps=1), fault="slow-loader:3")
    assert column(tmp_path, "data_wait_s")[0] > 0.1


def test_other_data_or_settings_are_refused_on_resume_and_between_ranks(corpus, finished_run, tmp_path):
    other, run = make_corpus(tmp_path / "other", seed=1), shutil.copytree(finished_run, tmp_path / "run")
    assert "Give the same corpus" in forked(*pretrain_arguments(other, run), status=2).output
    assert "seed: 0 then, 5 now" in forked(*pretrain_arguments(corpus, run, seed=5), status=2).output
    for ended in forked_ranks(
        2, *pretrain_arguments(corpus, tmp_path / "new"), on_last=("--data", other.path, "seed=5")
    ):
        assert ended.status == 2
        assert f"seed: 0 and 5\n  data: {corpus.fingerprint[:12]} and {other.fingerprint[:12]}" in ended.output


def test_a_run_goes_on_from_a_moved_corpus(corpus, finished_run, tmp_path):
    first = shutil.copytree(corpus.path, tmp_path / "first")
    arguments = pretrain_arguments(corpus, tmp_path / "run")
    forked(*arguments, "--data", first, fault="sigterm:2", status=75)
    forked(*arguments, "--data", first.rename(tmp_path / "second"))
    torch.testing.assert_close(weights(tmp_path / "run"), weights(finished_run), rtol=1e-4, atol=1e-5)


def test_killed_fine_tuning_ends_with_the_same_bits(sources, glue, tmp_path):
    def arguments(name):
        models = sources / "l2r", sources / "r2l"
        options = *TUNING, "runtime.checkpoint_every=3", "--task", "stsb", "--data", glue
        return "finetune", *models, "--out", tmp_path / name, *options

    forked(*arguments("whole"))
    forked(*arguments("broken"), fault="sigterm:1", status=75)
    assert "File too large" in forked(*arguments("broken"), fault="disk-full-for-checkpoints:1", status=1).output
    assert kill_until_done(*arguments("broken"), stride=3) > 5
    assert_same_bits(tmp_path / "broken", tmp_path / "whole")
    assert (tmp_path / "broken" / "dev.tsv").read_text() == (tmp_path / "whole" / "dev.tsv").read_text()


def test_three_killed_ranks_fine_tune_to_the_same_bits_in_fp16(sources, glue, tmp_path):
    def train(name, fault=""):
        options = *TUNING, "train.precision=fp16", "runtime.checkpoint_every=3", "--task", "rte", "--data", glue
        ends = forked_ranks(3, "finetune", sources / "mlm", "--out", tmp_path / name, *options, fault=fault)
        return [ended.status for ended in ends]

    assert (train("whole"), train("broken", "kill:5"), train("broken")) == ([0] * 3, [KILLED] * 3, [0] * 3)
    assert_same_bits(tmp_path / "broken", tmp_path / "whole")


def test_a_stop_file_ends_a_grid(sources, glue, tmp_path):
    grid = fork(
        "glue", sources / "mlm", "--out", tmp_path, *TUNING, "train.epochs=1e5", "--tasks", "rte", "--data", glue
    )
    try:
        wait_for(lambda: list(tmp_path.glob("rte/.*.lock")))
    finally:
        (tmp_path / "STOP").touch()
    assert (grid().status, (tmp_path / "status").read_text()) == (75, "stopped\n")


def test_a_killed_grid_goes_on_inside_its_run(sources, glue, tmp_path):
    def arguments(name):
        options = *TUNING, "runtime.checkpoint_every=3", "optim.lr=1e-2", "seed=1,2", "--tasks", "stsb", "--data", glue
        return "glue", sources / "mlm", "--out", tmp_path / name, *options

    forked(*arguments("whole"))
    forked(*arguments("broken"), fault="kill:5", status=KILLED)
    forked(*arguments("broken"), fault="sigterm:1", status=75)
    assert "File too large" in forked(*arguments("broken"), fault="disk-full:1", status=1).output
    assert kill_until_done(*arguments("broken"), stride=3) > 2
    for name in ("lr0.01-batch16-seed1", "lr0.01-batch16-seed2"):
        broken, whole = (Grid(tmp_path / grid).result("stsb", name) for grid in ("broken", "whole"))
        assert broken.predictions["dev"].tobytes() == whole.predictions["dev"].tobytes()
        assert (broken.facts.tokens, broken.facts.flops) == (whole.facts.tokens, whole.facts.flops)
    facts = Grid(tmp_path / "broken").facts("stsb", "lr0.01-batch16-seed1")
    assert [launch.step for launch in [*facts.earlier_launches, facts.launch]][:3] == [0, 3, 5]
    assert not list((tmp_path / "broken").rglob("*.unfinished"))


def test_three_killed_ranks_finish_a_grid_with_the_same_bits_in_fp16(sources, glue, tmp_path):
    def tune(name, fault=""):
        options = *TUNING, "train.precision=fp16", "runtime.checkpoint_every=3", "optim.lr=1e-2", "seed=1,2,3"
        options += "--tasks", "stsb", "--data", glue
        ends = forked_ranks(3, "glue", sources / "mlm", "--out", tmp_path / name, *options, fault=fault)
        return [ended.status for ended in ends]

    assert (tune("whole"), tune("broken", "kill:5"), tune("broken")) == ([0] * 3, [KILLED] * 3, [0] * 3)
    names = [f"lr0.01-batch16-seed{seed}" for seed in (1, 2, 3)]
    assert any(Grid(tmp_path / "broken").facts("stsb", name).launch.step for name in names)  # went on inside a run
    for name in names:
        broken, whole = (Grid(tmp_path / grid).result("stsb", name) for grid in ("broken", "whole"))
        assert broken.predictions["dev"].tobytes() == whole.predictions["dev"].tobytes()
