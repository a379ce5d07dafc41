from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from paribus.engine.cli import app
from paribus.engine.inference import vectors
from paribus.engine.inference.fp32 import MOST_TOKENS
from paribus.engine.inference.load import Model, load_model
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.pretrained import Pretrained
from tests.support.corpus import WORDS
from tests.support.models import CPU, SHAPE, rough_weights

TEXTS = [" ".join(WORDS[length : 2 * length]) for length in (3, 9, 0, 1, 10, 11, 4, 90)]
POOLS = {"first": lambda states: states[0], "last": lambda states: states[-1], "mean": lambda states: states.mean(0)}


@pytest.mark.parametrize(
    ("objectives", "own", "asked", "pools"),
    [
        (["mlm"], "token", None, ["first"]),
        (["mlm"], "mean", None, ["mean"]),
        (["l2r"], "mean", "token", ["last"]),
        (["electra"], "token", "mean", ["mean"]),
        (["l2r", "r2l"], "token", None, ["last", "first"]),
    ],
)
def test_each_text_is_cut_and_pooled_as_in_fine_tuning(objectives, own, asked, pools, corpus, tmp_path, monkeypatch):
    shape, task = replace(SHAPE, pooling=own), TaskHead("task", 1, ("no", "yes"), combine="mixture")
    alone = [Pretrained("", shape, each, 12, 0, 0, rough_weights(shape, each), corpus.tokenizer) for each in objectives]
    monkeypatch.setattr(
        vectors, "open_members", lambda _: [replace(m, task=task) for m in alone] if alone[1:] else alone
    )
    monkeypatch.setattr(vectors, "_CHUNK", 6)
    monkeypatch.setitem(MOST_TOKENS, "cpu", 30)
    done = vectors.write_vectors("", TEXTS, tmp_path / "a.npy", asked)

    cut = [" ".join(text.split()[:10]) for text in TEXTS]
    parts = [list(map(POOLS[pool], Model([each], CPU).encode(cut))) for each, pool in zip(alone, pools, strict=True)]
    expected = torch.cat([torch.stack(part) for part in parts], 1)
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "a.npy")), expected)
    assert done == (expected.shape[1], asked or own, 12, 2)


def test_the_command_writes_a_new_file_or_none(sources, tmp_path):
    def run(out, *options):
        arguments = [sources / "l2r", tmp_path / "texts.csv", "--out", tmp_path / out, "--column", "body", *options]
        return CliRunner().invoke(app, ["embed", *map(str, arguments)])

    (tmp_path / "texts.csv").write_text("".join(f"{row},{text}\n" for row, text in enumerate(["body", *TEXTS])))
    assert "cut 1 text to the first 13 tokens" in run("new/a.npy", "--pooling", "mean", "--seq-len", 13).output
    for arguments, message in [
        (["new/a.npy"], "already exists"),
        (["b.csv"], "ends in .npy"),
        (["b.npy", "--pooling", "max"], "Give token or mean"),
        (["b.npy", "--seq-len", 81], "the model has 80 positions"),
    ]:
        assert message in str(run(*arguments).exception)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "texts.csv"]
    expected = [states.mean(0) for states in load_model(str(sources / "l2r"), "cpu").encode(TEXTS[:-1])]
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "new/a.npy")[:-1]), torch.stack(expected))
