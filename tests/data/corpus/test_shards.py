import struct
from itertools import accumulate, chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.corpus.shards import Shard, ShardWriter
from paribus.data.io.errors import DataError


def write(prefix, documents, vocabulary_size):
    writer = ShardWriter(prefix, vocabulary_size)
    for sentences in documents:
        writer.start_document()
        writer.write(np.array(list(chain(*sentences)), dtype=np.int32), list(map(len, sentences)))
    writer.finish()
    return Shard.open(prefix)


def test_the_bytes_are_megatrons(tmp_path):
    write(tmp_path / "a", [[[1, 2], [3]], [[4]]], 10)
    assert (tmp_path / "a.bin").read_bytes() == struct.pack("<4H", 1, 2, 3, 4)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q3q", 1, 8, 3, 3, 2, 1, 1, 0, 4, 6, 0, 2, 3)
    assert (tmp_path / "a.idx").read_bytes() == index


@pytest.mark.parametrize(("ids", "dtype"), [([32768, 65535], "uint16"), ([32768, 65535, 65536], "int32")])
def test_large_ids_come_back(tmp_path, ids, dtype):
    shard = write(tmp_path / "a", [[ids]], max(ids) + 1)
    assert (shard.map_tokens().tolist(), shard.dtype.name) == (ids, dtype)


@given(st.lists(st.lists(st.lists(st.integers(0, 99_999), min_size=1), min_size=1), min_size=1))
def test_round_trip(tmp_path_factory, documents):
    shard = write(tmp_path_factory.mktemp("shard") / "a", documents, 100_000)
    sentences, starts = shard.boundaries()
    assert shard.map_tokens().tolist() == list(chain(*chain(*documents)))
    assert sentences.tolist() == [0, *accumulate(map(len, chain(*documents)))]
    assert starts.tolist() == [0, *accumulate(sum(map(len, document)) for document in documents)]


@pytest.mark.parametrize("name", ["a.bin", "a.idx"])
def test_every_truncation_is_refused(tmp_path, name):
    write(tmp_path / "a", [[[1, 2], [3]], [[4]]], 10)
    whole = (tmp_path / name).read_bytes()
    for size in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(DataError, match=f"{name} is damaged"):
            Shard.open(tmp_path / "a")


def test_it_reads_a_shard_that_megatron_wrote(real_data):
    shard = Shard.open(real_data / "corpus/megatron/openwebtext/meg-gpt2-openwebtext_text_document")
    assert (shard.documents, shard.boundaries()[1][-1]) == (1000, 1_361_845)
