import json
import os
import subprocess
import sys
from dataclasses import replace

from paribus.bench.data import data, loading, survey
from paribus.bench.data.sparse import sparse_corpus
from paribus.data.loader.objectives import OBJECTIVES
from paribus.data.prepare.workers import worker_count
from tests.support.corpus import make_corpus


def test_all_sides_get_the_same_text(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(survey, "in_new_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(os, "environ", dict(os.environ))  # which a process of its own may change
    monkeypatch.setattr(survey, "LARGE_TOKENS", 102_400)
    monkeypatch.setattr(loading, "_STEPS", 2)
    (tmp_path / "text.txt").write_text("The cat sat down. The dog did not.\nBirds sing all day.\n\n" * 20)
    data([tmp_path / "text.txt"], rounds=1, out=tmp_path / "out")
    found = json.loads(next((tmp_path / "out").iterdir()).read_text())["results"]
    assert found["tokenizers"]["tokens"] == found["prepare"]["tokens"] == found["prepare_grown"]["tokens"] / 10 > 0
    assert (found["large_tokens"], list(found["loader_tokens_per_s"])) == (102_400, list(loading.LOADS))
    assert set(OBJECTIVES) < set(loading.LOADS)
    assert found["prepare_grown_one_core"]["tokens"] == found["prepare_grown"]["tokens"]
    assert worker_count(1 << 30) == 0
    table = capsys.readouterr().out
    assert "of bare" in table
    assert "× one core" in table


def test_a_sparse_corpus_is_a_sound_one(tmp_path):
    like = make_corpus(tmp_path)
    recipe = like.manifest.recipe.model_copy(update={"shard_tokens": 4096})
    large = sparse_corpus(
        replace(like, manifest=like.manifest.model_copy(update={"recipe": recipe})), tmp_path / "x", 12_288
    )
    large.verify()
    assert (len(large.shards("train")), large.tokens, len(large.sequences("train", 512))) == (3, 12_288, 48)


def test_the_memory_of_prepare_is_measured_without_torch():
    code = "import sys, paribus.bench.__main__, paribus.bench.data.survey; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
