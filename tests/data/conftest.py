import pytest

from tests.support.corpus import make_corpus, write_vocab


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Shared, in several shards. A test that damages a corpus makes its own."""
    return make_corpus(tmp_path_factory.mktemp("corpus"), shard_tokens=1000)


@pytest.fixture
def vocab(tmp_path_factory):
    return str(write_vocab(tmp_path_factory.mktemp("vocab") / "vocab.txt"))


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder
