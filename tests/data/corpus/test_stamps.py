import os
import shutil
import sys

import numpy as np
import pytest

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.stamps import Stamp
from paribus.data.io.errors import DataError
from tests.support import runs

SHARD = "train-00001.bin"


@pytest.fixture
def copy(corpus, tmp_path):
    return Corpus.open(shutil.copytree(corpus.path, tmp_path / "copy", ignore=shutil.ignore_patterns("sequences")))


def overwrite(path):
    """In place and at the same size, and later than the coarsest clock could hide."""
    status = path.stat()
    with path.open("r+b") as file:
        file.write(b"\7\0" * (status.st_size // 2))
    os.utime(path, (status.st_atime, status.st_mtime + 2))


def truncate(path):
    os.truncate(path, 0)


def read_all(sequences):
    return [text.tolist() for text in sequences.take(np.arange(len(sequences)))]


@pytest.mark.parametrize("change", [overwrite, truncate, os.unlink])
def test_a_shard_that_changed_since_the_corpus_was_opened_is_named(copy, change):
    sequences = copy.sequences("train", 32)
    change(copy.path / SHARD)
    with pytest.raises(DataError, match=f"{SHARD} .* run the command again"):
        read_all(sequences)
    with pytest.raises(DataError, match=f"{SHARD} .* run the command again"):
        copy.sequences("train", 32)


def test_a_change_during_the_read_is_noticed(copy, monkeypatch):
    sequences, check = copy.sequences("train", 32), Stamp.check

    def check_then_change(stamp, **options):
        check(stamp, **options)
        if stamp.path.name == SHARD:
            overwrite(stamp.path)

    monkeypatch.setattr(Stamp, "check", check_then_change)
    with pytest.raises(DataError, match=f"{SHARD} changed"):
        read_all(sequences)


def test_what_was_read_does_not_change_with_the_shard(copy):
    text = copy.sequences("train", 32)[0]
    before = text.tolist()
    overwrite(copy.path / "train-00000.bin")
    assert text.tolist() == before


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_the_index_may_be_deleted_and_rebuilt_but_not_written_over(copy, change):
    first = copy.sequences("train", 32)
    expected = read_all(first)
    shutil.rmtree(copy.path / "sequences")
    assert read_all(first) == expected
    second = copy.sequences("train", 32)
    change(*copy.path.glob("sequences/*.seq"))
    assert read_all(first) == expected
    with pytest.raises(DataError, match=r"\.seq changed"):
        read_all(second)


def test_a_live_run_stops_with_the_shards_name(copy, tmp_path):
    arguments = runs.pretrain_arguments(copy, tmp_path / "run", train__steps=100_000)
    process = runs.start(sys.executable, "-m", "paribus", *arguments)
    try:
        runs.wait_for_a_step(tmp_path / "run", process)
        overwrite(copy.path / SHARD)  # a truncation could fall between a check and its read
        stderr = runs.finish(process, status=75).stderr
    finally:
        process.kill()
    assert f"{SHARD} changed while it was in use" in stderr
    assert "Traceback" not in stderr
