import gzip
import struct
from collections import Counter
from itertools import chain, groupby
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import paribus
from paribus.data.io.errors import DataError
from paribus.data.prepare import megatron
from paribus.data.prepare.preparation import prepare
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.sources import open_model
from tests.data.support import snapshot, stored, write_gpt2_files, write_pair
from tests.support.corpus import json_lines, make_documents, write_vocab
from tests.support.runs import run_here

DOCUMENTS = make_documents(30)
END = 300
SMALL = [[[6, 7], [8]], [[9]]]


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    """A folder as Megatron's users have it, and the ids of its documents."""
    folder = tmp_path_factory.mktemp("gpt")
    original = write_gpt2_files(folder, "gpt2-")
    ids = [original.encode(" ".join(document)).ids for document in DOCUMENTS]
    write_pair(folder / "web.v2_text_document", [[[*document, END]] for document in ids])
    return folder, ids


@pytest.fixture(scope="module")
def gpt_tokenizer(gpt):
    return Tokenizer.load(gpt[0])


def test_a_gpt_pair_trains_exports_and_loads(gpt, tmp_path):
    from transformers import AutoTokenizer

    (folder, ids), said = gpt, []
    corpus = prepare([folder], tmp_path / "corpus", tokenizer=str(folder), validation=0, say=said.append)
    assert stored(corpus) == ids
    assert corpus.manifest.inputs[0].notes["end-of-document tokens left out"] == 30
    assert DOCUMENTS[0][0][:10] in said[0]
    assert "warning" not in "".join(said)

    run_here(corpus, tmp_path / "run", train__steps=2, optim__warmup=1)
    write_huggingface([open_model(str(tmp_path / "run"))], tmp_path / "export")
    text = " ".join(DOCUMENTS[0])[:40]
    theirs = AutoTokenizer.from_pretrained(tmp_path / "export")(text)["input_ids"]
    assert theirs == [301, *corpus.tokenizer.encode([text])[0], 302]
    assert paribus.load(str(tmp_path / "export")).logits([text])[0].shape == (len(theirs), 305)


@pytest.mark.parametrize("endings", [[""], [".bin"], [".idx"], [".bin", ".idx"]])
def test_a_pair_is_read_once_however_it_is_named(gpt, tmp_path, endings):
    folder, ids = gpt
    inputs = [folder / f"web.v2_text_document{ending}" for ending in endings]
    corpus = prepare(inputs, tmp_path, tokenizer=str(folder / "gpt2-vocab.json"))
    assert [(report.forms, report.tokens) for report in corpus.manifest.inputs] == [
        ({"Megatron pair": 1}, sum(map(len, ids)))
    ]


@pytest.mark.parametrize("code", [1, 2, 3, 4, 5, 8])
def test_a_bert_pair_of_any_integer_type_loses_only_special_tokens(tmp_path, vocab, code):
    index = write_pair(tmp_path / "a", [[[2, 6, 1, 3], [], [2, 127, 3]], [], [[9]]], code)
    corpus = prepare([index], tmp_path / "out", tokenizer=vocab, validation=0)
    assert stored(corpus) == [[6, 1, 127], [9]]
    report = corpus.manifest.inputs[0]
    assert (report.sentences, report.unknown_tokens) == (3, 1)
    assert report.notes == {"other special tokens left out": 4, "skipped documents with no text": 1}


def test_a_pair_gives_the_same_corpus_as_its_text(tmp_path, vocab):
    (tmp_path / "text").write_text(json_lines(DOCUMENTS))
    text = prepare([tmp_path / "text"], tmp_path / "from-text", tokenizer=vocab, validation=0.1)
    index = write_pair(tmp_path / "a", list(map(text.tokenizer.encode, DOCUMENTS)))
    assert prepare([index], tmp_path / "from-pair", tokenizer=vocab, validation=0.1).fingerprint == text.fingerprint


def split_plainly(documents):
    """Documents of sentences, without the special tokens."""
    result = []
    for sequences in documents:
        result.append([])
        for sequence in sequences:
            result[-1].append([])
            for token in sequence:
                if token == END:
                    result.append([[]])
                elif token < END:
                    result[-1][-1].append(token)
    return [kept for sentences in result if (kept := list(filter(None, sentences)))]


SEQUENCE = st.lists(st.sampled_from([0, 1, 2, 3, END, END + 1]), max_size=6)


@given(st.lists(st.lists(SEQUENCE, max_size=4), max_size=5), st.integers(1, 20))
def test_reading_by_windows_matches_a_plain_loop(tmp_path_factory, gpt_tokenizer, documents, window):
    pair = megatron.Pair.open(write_pair(tmp_path_factory.mktemp("pair") / "a", documents))
    with patch.object(megatron, "_WINDOW", window):
        parts = [part for part in pair.parts(gpt_tokenizer, Counter()) if part[2]]
    found = [list(group) for _, group in groupby(parts, lambda part: part[0])]
    expected = split_plainly(documents)
    assert [[t for part in group for t in part[1]] for group in found] == [list(chain(*d)) for d in expected]
    assert all(sum(lengths) == len(tokens) <= window for _, tokens, lengths in parts)
    if window >= 6:
        assert [[n for part in group for n in part[2]] for group in found] == [list(map(len, d)) for d in expected]


def test_without_a_document_index_each_sequence_is_a_document(tmp_path, vocab):
    index = write_pair(tmp_path / "a", SMALL)
    content = index.read_bytes()
    index.write_bytes(content[:26] + struct.pack("<Q", 1) + content[34:-16])
    assert stored(prepare([index], tmp_path / "out", tokenizer=vocab, validation=0)) == [[6, 7], [8], [9]]


def test_pairs_and_text_continue_together_after_an_interruption(gpt, tmp_path):
    (tmp_path / "text").write_text(json_lines(DOCUMENTS[:5]) + "broken\n")
    (tmp_path / "more").write_text(json_lines(DOCUMENTS[:5]))
    inputs, options = [tmp_path / "text", gpt[0], tmp_path / "more"], {"tokenizer": str(gpt[0]), "shard_tokens": 2000}
    unbroken = prepare(inputs, tmp_path / "unbroken", **options)

    def interrupt(tokens):
        if tokens > 0.6 * unbroken.tokens:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(inputs, tmp_path / "out", advance=interrupt, **options)
    written = []
    assert snapshot(prepare(inputs, tmp_path / "out", advance=written.append, **options).path) == snapshot(
        unbroken.path
    )
    assert 5 < len(written) < 35  # it continued inside the pair


@pytest.mark.parametrize("options", [{}, {"train_vocab": 100}])
def test_a_pair_needs_its_tokenizer_named(gpt, tmp_path, options):
    with pytest.raises(DataError, match=r"Give the --tokenizer .*gpt2-vocab\.json"):
        prepare([gpt[0]], tmp_path, **options)


@pytest.mark.parametrize(("id_", "code"), [(END + 1, 8), (-1, 4), (2**32 + 5, 5)])
def test_an_id_beyond_the_vocabulary_is_refused_before_anything_is_written(gpt, tmp_path, id_, code):
    index = write_pair(tmp_path / "a", [[[6, 7, id_]]], code)
    with pytest.raises(DataError, match=rf"a\.bin, token 2: the id is {id_}, .* 0 to 300\. Give the --tokenizer"):
        prepare([index], tmp_path / "out", tokenizer=str(gpt[0]))
    assert not (tmp_path / "out").exists()


def test_a_far_larger_tokenizer_is_doubted(tmp_path, vocab):
    said = []
    prepare([write_pair(tmp_path / "a", SMALL)], tmp_path / "out", tokenizer=vocab, say=said.append)
    assert "no id is above 9 in a vocabulary of 202" in said[1]


def put(offset, content):
    return lambda whole: whole[:offset] + content + whole[offset + len(content) :]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a.bin", lambda whole: whole[:-2], r"a\.bin .* 6 bytes where its index says 8"),
        ("a.bin", lambda whole: whole + b"\0\0", r"a\.bin .* 10 bytes"),
        ("a.idx", lambda whole: whole[:-1], "size does not match"),
        ("a.idx", lambda whole: b"", "whole header"),
        ("a.idx", gzip.compress, "uncompressed"),
        ("a.idx", put(0, b"TNTIDX\0\0"), "older format"),
        ("a.idx", put(9, b"\2"), "version is 2"),
        ("a.idx", put(17, b"\7"), "dtype code 7"),
        ("a.idx", put(25, b"\x7f"), "size does not match"),
        ("a.idx", put(34, b"\3"), "do not follow"),
        ("a.idx", put(78, b"\7"), "documents do not add up"),
    ],
)
def test_a_damaged_pair_is_refused(tmp_path, vocab, name, damage, message):
    write_pair(tmp_path / "a", SMALL)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(DataError, match=message):
        prepare([tmp_path], tmp_path / "out", tokenizer=vocab)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("lost", "left"), [(".bin", ".idx"), (".idx", ".bin")])
def test_half_a_pair_is_refused(tmp_path, lost, left):
    vocab = write_vocab(tmp_path / "vocab.txt")
    write_pair(tmp_path / "a", [[list(range(40, 120))]]).with_suffix(lost).unlink()  # these ids spell text in UTF-16
    with pytest.raises(DataError, match=rf"a\{left} .*its \{lost}"):
        prepare([tmp_path / f"a{left}"], tmp_path / "out", tokenizer=str(vocab))


def test_a_pair_that_megatron_wrote(real_data, tmp_path):
    folder = real_data / "corpus/megatron/openwebtext"
    corpus = prepare([folder], tmp_path, tokenizer=str(folder))
    assert (corpus.documents, corpus.tokens, corpus.tokenizer.size) == (1000, 1_361_845 - 1000, 5004)
    first = stored(corpus)[0]
    assert corpus.tokenizer.decode(first).startswith("A magazine supplement")
    assert corpus.tokenizer.encode([corpus.tokenizer.decode(first)]) == [first]


def test_a_pair_of_single_sentences_gets_advice_that_holds_for_a_pair(tmp_path):
    write_pair(tmp_path / "lines", [[[6, 7, 5]]] * 20)
    corpus = prepare([tmp_path / "lines"], tmp_path / "corpus", tokenizer=str(write_vocab(tmp_path / "vocab.txt")))
    (warning,) = (line for line in corpus.manifest.inputs[0].describe() if "single sentences" in line)
    assert "--form" not in warning
    assert "in place of the pair" in warning
