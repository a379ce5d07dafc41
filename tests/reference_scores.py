"""A public tiny BERT reaches the scores that Transformers gives it. It takes minutes, so `make test` leaves it out."""

import pytest

from paribus.data.tasks.catalog import GLUE, find_task
from paribus.engine.finetune.grid.axes import grid_settings
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.grid.summary import summarize


@pytest.mark.parametrize(("task", "least"), [("mrpc", 82.0), ("stsb", 80.2)])
def test_the_mean_over_three_seeds(task, least, real_data, tmp_path):
    settings, axes = grid_settings(["optim.lr=1e-4", "train.batch_size=32", "train.precision=fp32"])
    search(["google/bert_uncased_L-2_H-128_A-2"], [GLUE[task]], real_data / "glue", Grid(tmp_path), settings, axes)
    assert summarize(Grid(tmp_path)).tasks[task].mean >= least


def test_part_of_speech_tags(real_data, tmp_path):
    """Transformers gets 92.5 to 92.8 over three seeds."""
    train, dev = (next(real_data.glob(f"ud-ewt/*-{split}.conllu*")) for split in ("train", "dev"))
    (file := tmp_path / "pos.yaml").write_text(f"level: word\ntrain: {train}\ndev: {dev}\nmetric: accuracy")
    keys = ["optim.lr=5e-4", "train.batch_size=32", "train.epochs=1", "seed=1", "train.precision=fp32"]
    grid = Grid(tmp_path / "grid")
    search(["google/bert_uncased_L-2_H-128_A-2"], [find_task(str(file))], tmp_path, grid, *grid_settings(keys))
    assert summarize(grid).tasks["pos"].mean == pytest.approx(92.65, abs=0.35)
