"""A public tiny BERT reaches the scores that Transformers gives it. It takes minutes, so `make test` leaves it out."""

import pytest

from paribus.data.tasks.catalog import GLUE
from paribus.engine.finetune.grid.axes import grid_settings
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.grid.summary import summarize


@pytest.mark.parametrize(("task", "least"), [("mrpc", 82.0), ("stsb", 80.2)])
def test_the_mean_over_three_seeds(task, least, real_data, tmp_path):
    settings, axes = grid_settings(["optim.lr=1e-4", "train.batch_size=32", "train.precision=fp32"])
    search(["google/bert_uncased_L-2_H-128_A-2"], [GLUE[task]], real_data / "glue", Grid(tmp_path), settings, axes)
    assert summarize(Grid(tmp_path)).tasks[task].mean >= least
