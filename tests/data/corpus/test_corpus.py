import json
import pickle
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paribus.data.corpus import corpus as module
from paribus.data.corpus.corpus import Corpus
from paribus.data.io.errors import DataError
from tests.support.corpus import make_corpus


@pytest.fixture
def copy(corpus, tmp_path):
    return shutil.copytree(corpus.path, tmp_path / "copy", ignore=shutil.ignore_patterns("sequences"))


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_the_fingerprint_follows_the_content(corpus, copy, tmp_path):
    assert Corpus.open(copy).fingerprint == corpus.fingerprint
    assert make_corpus(tmp_path / "again", shard_tokens=1000).fingerprint == corpus.fingerprint
    assert make_corpus(tmp_path / "other", shard_tokens=1000, seed=1).fingerprint != corpus.fingerprint


def test_sequences_do_not_depend_on_the_sharding(corpus, tmp_path):
    single = make_corpus(tmp_path)
    assert len(single.shards("train")) == 1 < len(corpus.shards("train"))
    assert [s.tolist() for s in single.sequences("train", 16)] == [s.tolist() for s in corpus.sequences("train", 16)]
    assert max(map(len, corpus.sequences("train", 16))) == 14


def test_a_corpus_can_be_sent_to_another_process(corpus):
    assert pickle.loads(pickle.dumps(corpus)).tokenizer.fingerprint == corpus.tokenizer.fingerprint


@pytest.mark.parametrize("name", ["train-00001.bin", "validation-00000.idx", "tokenizer.json", "manifest.json"])
def test_a_truncated_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-2])
    with pytest.raises(DataError, match=name):
        Corpus.open(copy)
    (copy / name).unlink()
    with pytest.raises(DataError, match=name):
        Corpus.open(copy)


def test_an_altered_token_fails_verification(copy):
    Corpus.open(copy).verify()
    flip(copy / "train-00001.bin", 10)
    with pytest.raises(DataError, match=r"train-00001\.bin is damaged"):
        Corpus.open(copy).verify()


@pytest.mark.parametrize("ranks", [1, 2, 3, 64])
def test_the_ranks_of_a_machine_read_each_shard_once(corpus, monkeypatch, ranks):
    read, digest = [], module.file_digest
    monkeypatch.setattr(module, "file_digest", lambda path: read.append(path) or digest(path))
    monkeypatch.setenv("WORLD_SIZE", str(2 * ranks))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    for rank in range(ranks):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        corpus.verify(with_other_ranks=True)
    assert sorted(read) == sorted(corpus.path.glob("*-0*"))
    corpus.verify()
    assert len(read) == 4 * len(corpus.manifest.shards)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["train-00001.bin", "train-00001.idx", "validation-00000.idx"]), st.data())
def test_any_altered_byte_of_a_shard_is_found(copy, name, data):
    offset = data.draw(st.integers(0, (copy / name).stat().st_size - 1))
    flip(copy / name, offset)
    with pytest.raises(DataError, match=rf"{name[:-4]}\.(bin|idx) is damaged"):
        Corpus.open(copy).verify()
    flip(copy / name, offset)


def test_sequences_are_never_built_from_an_altered_index(copy):
    flip(copy / "train-00001.idx", -16)
    with pytest.raises(DataError, match=r"train-00001\.idx is damaged"):
        Corpus.open(copy).sequences("train", 16)
    assert not list(copy.rglob("*.seq*"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(version=2), "version 2"),
        (lambda manifest: manifest.pop("format"), "not written by"),
        (lambda manifest: manifest["shards"].pop(), "fingerprint"),
        (lambda manifest: manifest["shards"][0].update(tokens=1), "counts"),
        (lambda manifest: manifest["shards"][0].update(name="../train-00000"), r"shards\.0\.name"),
    ],
)
def test_an_edited_manifest_is_refused(copy, edit, message):
    manifest = json.loads((copy / "manifest.json").read_text())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DataError, match=message):
        Corpus.open(copy)
