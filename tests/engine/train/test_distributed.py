"""Real ranks, over gloo on loopback."""

import math

import pytest
import torch

from paribus.data.prepare.preparation import prepare
from paribus.engine.runs.run import Run
from tests.support import runs
from tests.support.faults import finished_ranks
from tests.support.models import OBJECTIVES
from tests.support.runs import assert_same_curves, column, lines, pretrain_arguments, weights


def test_three_ranks_follow_one_and_survive_a_death_bit_for_bit(corpus, finished_run, tmp_path):
    # Seven sequences in twos give the ranks different numbers of micro-batches.
    options = {"runtime__micro_batch_size": 2, "runtime__checkpoint_every": 2}
    finished_ranks(3, *pretrain_arguments(corpus, tmp_path / "whole", **options))
    assert_same_curves(tmp_path / "whole", finished_run)

    command = *runs.torchrun(3, "--max-restarts", 1), "tests.support.faults"
    runs.finish(runs.start(*command, *pretrain_arguments(corpus, tmp_path / "broken", **options), FAULT="kill:3@1"))
    assert [launch.step for launch in Run(tmp_path / "broken").record().launches] == [0, 2]
    assert_same_curves(tmp_path / "broken", tmp_path / "whole", tolerance=0)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_overflow_on_one_rank_skips_on_all(corpus, tmp_path):
    arguments = pretrain_arguments(corpus, tmp_path, train__precision="fp16", runtime__allreduce_16bit=True)
    finished_ranks(2, *arguments, fault="overflow:3@1")
    assert [line["step"] for line in lines(tmp_path, "skipped")] == [3]
    assert Run(tmp_path).checkpoints.newest(print).manifest.updates == 5
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())


def test_reducing_in_16_bits_changes_only_rounding(corpus, finished_run, tmp_path):
    finished_ranks(2, *pretrain_arguments(corpus, tmp_path, runtime__allreduce_16bit=True))
    assert_same_curves(tmp_path, finished_run, tolerance=5e-3)
    assert column(tmp_path, "grad_norm")[0] != pytest.approx(column(finished_run, "grad_norm")[0], rel=1e-6)


@pytest.fixture(scope="module")
def wikipedia(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wikipedia")
    return prepare([real_data / "corpus" / "wikiextractor-doc"], folder, train_vocab=1000)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_two_ranks_learn_from_wikipedia(objective, wikipedia, tmp_path):
    options = {"train__steps": 150, "train__batch_size": 16, "optim__warmup": 0.1, "runtime__validation_sequences": 200}
    finished_ranks(2, *pretrain_arguments(wikipedia, tmp_path, objective=objective, **options))
    assert column(tmp_path, "loss")[0] == pytest.approx(math.log(1000), abs=0.1)
    assert column(tmp_path, "validation_loss")[0] < math.log(1000) - (0.7 if objective == "mlm" else 1.4)
