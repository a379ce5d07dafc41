import pwd
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.corpus.sequences import cached_offsets, pack_sentences
from paribus.data.io.errors import DataError
from paribus.data.io.files import cache_folder

OFFSETS = [0, 5, 2**33]


def pack_plainly(documents, room):
    packed = []
    for sentences in documents:
        packed.append(0)
        for length in sentences:
            for piece in (min(room, length - start) for start in range(0, length, room)):
                if packed[-1] + piece > room:
                    packed.append(0)
                packed[-1] += piece
    return [length for length in packed if length]


@given(st.lists(st.lists(st.integers(0, 40), max_size=12), min_size=1, max_size=8), st.integers(1, 30))
def test_packing_matches_a_plain_loop(documents, room):
    sentences, starts = np.cumsum([0, *chain(*documents)]), np.cumsum([0, *map(sum, documents)])
    assert np.diff(pack_sentences(sentences, starts, room), prepend=0).tolist() == pack_plainly(documents, room)


@pytest.fixture
def builds():
    return []


@pytest.fixture
def index(tmp_path, builds):
    def build():
        builds.append(time.sleep(0.02))
        return [np.array(OFFSETS)]

    def index(fingerprint="f" * 64):
        return cached_offsets(tmp_path / "index", "train-8", fingerprint, build).offsets.tolist()

    return index


def test_ranks_that_start_together_build_the_index_once(index, builds):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: index(), range(3))) == [OFFSETS] * 3
    assert len(builds) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:20], lambda b: b[:-8], lambda b: b[:-1] + b"\1", lambda b: b[:8] + b"\2" + b[9:]],
    ids=["empty", "half a header", "truncated", "altered", "another version"],
)
def test_a_damaged_index_is_rebuilt(tmp_path, index, builds, damage):
    index()
    (path,) = tmp_path.glob("index/*.seq")
    path.write_bytes(damage(path.read_bytes()))
    assert index() == OFFSETS
    assert len(builds) == 2


def test_an_index_of_other_sequences_is_not_used_even_under_the_same_name(index, builds):
    index("f" * 64)
    index("f" * 63 + "0")
    assert len(builds) == 2


def test_the_user_cache_serves_a_corpus_that_cannot_be_written(tmp_path, index, builds, user_cache, monkeypatch):
    (tmp_path / "index").touch()  # permissions would not stop root
    assert index() == index() == OFFSETS
    assert len(builds) == len(list(user_cache.rglob("*.seq"))) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "index"))
    with pytest.raises(DataError, match="XDG_CACHE_HOME"):
        index()


def test_a_user_with_no_home_needs_no_cache(index, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cache_folder() is None
    assert index() == OFFSETS
