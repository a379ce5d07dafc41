import errno
import os
import signal
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest
import tokenizers

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import describe
from paribus.data.io.errors import DataError
from paribus.data.prepare import blocks, writer
from paribus.data.prepare.preparation import prepare
from tests.data.support import snapshot, stored
from tests.support.corpus import VOCAB, json_lines, make_documents, write_vocab

DOCUMENTS = make_documents(60)


@pytest.fixture
def inputs(tmp_path):
    """A folder of two files, and a file. Each has a bad line and an empty document."""
    (tmp_path / "texts").mkdir()
    for name, start in (("texts/a", 0), ("texts/b", 20), ("c", 40)):
        (tmp_path / name).write_text(json_lines([[], *DOCUMENTS[start : start + 20]]) + "broken\n")
    return [tmp_path / "texts", tmp_path / "c"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("block", [50, 1 << 19])
def test_tokens_in_equal_tokens_out_split_by_document(inputs, out, vocab, monkeypatch, block):
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", block)
    corpus = prepare(inputs, out, tokenizer=vocab, validation=0.1, shard_tokens=500)
    expected = corpus.tokenizer.encode([" ".join(document) for document in DOCUMENTS])
    assert stored(corpus, "validation") == expected[1::10]
    assert stored(corpus, "train") == [ids for number, ids in enumerate(expected) if number % 10 != 1]
    assert (corpus.documents, corpus.tokens) == (60, sum(map(len, expected)))
    report, lengths = corpus.manifest.inputs[0], sorted(map(len, expected[:40]))
    assert (report.documents, report.tokens, report.median_tokens) == (40, sum(lengths), lengths[19])
    assert report.notes == {"skipped documents with no text": 2, "skipped lines that are not JSON objects": 2}


@pytest.mark.parametrize(("documents", "fraction", "held_out"), [(1, 0.5, 0), (2, 1e-6, 1), (2, 0.99, 1), (9, 0, 0)])
def test_small_corpora_get_both_splits_if_they_can(tmp_path, out, vocab, documents, fraction, held_out):
    (tmp_path / "text").write_text(json_lines(DOCUMENTS[:documents]))
    corpus = prepare([tmp_path / "text"], out, tokenizer=vocab, validation=fraction)
    assert (len(stored(corpus, "train")), len(stored(corpus, "validation"))) == (documents - held_out, held_out)


def test_text_that_was_read_rightly_keeps_its_fingerprint(tmp_path, vocab):
    """Runs resume on a corpus by its fingerprint. These are what earlier releases gave."""
    documents = make_documents(40)
    texts = list(map(" ".join, documents))
    earlier = [
        ("5c62a5e8fe67", "\n\n".join(map("\n".join, documents))),
        ("2fa7d27089d0", "\n".join(map("\n".join, documents))),
        ("5c62a5e8fe67", "\n".join(texts)),
        ("aee66d8af6c8", "Title\n\n" + textwrap.fill(" ".join(texts), 70)),
        ("fcc877ac0425", "".join(f'<doc title="T">\nT\n\n{text}&lt;br&gt;\n</doc>\n' for text in texts)),
        ("c76357d77864", json_lines(documents * 2)),
    ]
    for number, (fingerprint, text) in enumerate(earlier):
        (tmp_path / "text").write_text(text)
        assert prepare([tmp_path / "text"], tmp_path / str(number), tokenizer=vocab).fingerprint[:12] == fingerprint


def test_a_large_vocabulary_does_not_wrap(tmp_path, out):
    vocab = write_vocab(tmp_path / "vocab.txt", [*VOCAB, *(f"w{id_}" for id_ in range(len(VOCAB), 65537))])
    (tmp_path / "text").write_text("w32768 w65535 w65536")
    assert stored(prepare([tmp_path / "text"], out, tokenizer=str(vocab)), "train") == [[32768, 65535, 65536]]


def test_a_byte_level_tokenizer_keeps_the_spaces_between_sentences(tmp_path, inputs, out):
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(chain(*DOCUMENTS), vocab_size=300, show_progress=False)
    backend.save(str(tmp_path / "bpe.json"))
    corpus = prepare(inputs, out, tokenizer=str(tmp_path / "bpe.json"), validation=0)
    assert backend.decode_batch(stored(corpus, "train")) == list(map(" ".join, DOCUMENTS))


def test_a_trained_vocabulary_covers_every_input_and_repeats(tmp_path, inputs):
    (tmp_path / "greek").write_text("Καλημέρα κόσμε. " * 20)
    first, second = (prepare([*inputs, tmp_path / "greek"], tmp_path / name, train_vocab=200) for name in "xy")
    assert first.fingerprint == second.fingerprint
    assert first.tokenizer.size == 200
    assert [report.unknown_tokens for report in first.manifest.inputs] == [0, 0, 0]


def test_warnings(tmp_path, inputs, out, vocab):
    (tmp_path / "odd").write_text("Unknown words.\n\nMore of them.\n")
    good, _, odd = prepare([*inputs, tmp_path / "odd"], out, tokenizer=vocab).manifest.inputs
    assert "warning:" not in "".join(good.describe())
    assert "71% of tokens are unknown" in odd.describe()[1]
    assert "single sentences" in odd.describe()[2]


def test_characters_that_a_tokenizer_drops_are_counted(tmp_path, out):
    tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, " ": 1}, [])).save(str(tmp_path / "lossy.json"))
    (tmp_path / "text").write_text("a bb a c")
    corpus = prepare([tmp_path / "text"], out, tokenizer=str(tmp_path / "lossy.json"))
    assert stored(corpus) == [[0, 1, 1, 0, 1]]
    assert "no token for: 3\n  warning: this tokenizer loses text" in describe(corpus)


@pytest.mark.parametrize(("separator", "bytes_a_character"), [(" ", 4), ("\n", 0.5)], ids=["one line", "many lines"])
def test_memory_for_one_huge_document(tmp_path, vocab, monkeypatch, separator, bytes_a_character):
    """A line is held, a few times over. A document is not."""
    peaks, sentence, run = [], f"Babu{' ' * 200}bedu.{separator}", writer.CorpusWriter.run

    def traced(self, advance):
        tracemalloc.start()
        run(self, lambda tokens: (peaks.append(tracemalloc.get_traced_memory()[1]), tracemalloc.stop()))

    monkeypatch.setattr(writer.CorpusWriter, "run", traced)
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 2000)
    for count in (500, 1500):
        (tmp_path / "text").write_text(f"<doc>\n{sentence * count}")
        corpus = prepare([tmp_path / "text"], tmp_path / str(count), tokenizer=vocab)
        assert (corpus.documents, corpus.tokens) == (1, 3 * count)
    assert peaks[1] - peaks[0] < bytes_a_character * 1000 * len(sentence)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_vocab": 100}, "both"),
        ({"tokenizer": None, "train_vocab": 3}, "--train-vocab is 3"),
        ({"validation": 1}, "--validation is 1"),
        ({"validation": float("nan")}, "--validation is nan"),
        ({"lowercase": False}, "own rules"),
        ({"tokenizer": "./absent/vocab.txt"}, "absent/vocab.txt does not exist"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(inputs, out, vocab, options, message):
    with pytest.raises(DataError, match=message):
        prepare(inputs, out, **{"tokenizer": vocab, **options})
    assert not out.exists()


def test_bad_inputs_are_refused_before_anything_is_written(tmp_path, inputs, out, vocab):
    (tmp_path / "blank").write_text("\n \n")
    for paths, message in (([*inputs, tmp_path / "typo"], "typo does not exist"), ([tmp_path / "blank"], "no text")):
        with pytest.raises(DataError, match=message):
            prepare(paths, out, tokenizer=vocab)
    assert not out.exists()


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "progress.json"])
def test_someone_elses_folder_is_left_alone(inputs, out, vocab, name):
    out.mkdir()
    (out / name).write_text("{}")
    for target in (out, out / name, out / name / "below"):
        with pytest.raises(DataError, match=name if target != out else str(out)):
            prepare(inputs, target, tokenizer=vocab)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "{}")]


def test_a_second_run_is_done_at_once_or_refused(inputs, vocab):
    out, said = inputs[0] / "inside-an-input", []
    prepare(inputs, out, tokenizer=vocab)
    before = snapshot(out)
    prepare(inputs, out, tokenizer=vocab, say=said.append, advance=pytest.fail)
    assert "already prepared" in said[0]
    with pytest.raises(DataError, match=r"validation 0\.01, not 0\.2"):
        prepare(inputs, out, tokenizer=vocab, validation=0.2)
    inputs[1].write_text(inputs[1].read_text().replace("a", "e"))
    with pytest.raises(DataError, match="different inputs"):
        prepare(inputs, out, tokenizer=vocab)
    assert snapshot(out) == before


def test_two_runs_at_once_take_turns(inputs, out, vocab):
    written = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: prepare(inputs, out, tokenizer=vocab, advance=written.append), range(2))
    assert describe(first) == describe(second)
    assert len(written) == 63


def test_a_full_disk_at_any_write_costs_nothing_but_time(tmp_path, inputs, monkeypatch):
    options = {"train_vocab": 100, "validation": 0.1, "shard_tokens": 1500}
    calls, failing = [], None

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    unbroken = snapshot(prepare(inputs, tmp_path / "unbroken", **options).path)
    for failing in range(1, len(calls) + 1):
        calls.clear()
        out = tmp_path / str(failing)
        with pytest.raises(DataError, match="No space"):
            prepare(inputs, out, **options)
        with pytest.raises(DataError, match=r"unfinished|no manifest"):
            Corpus.open(out)
        assert snapshot(prepare(inputs, out, **options).path) == unbroken


def test_a_killed_run_continues_from_its_finished_shards(tmp_path, inputs, out, vocab):
    script = f"""
import os
from pathlib import PosixPath
from paribus.data.prepare.preparation import prepare
kill = lambda tokens: tokens > 2500 and os.kill(os.getpid(), 9)
prepare({inputs!r}, {out!r}, tokenizer={vocab!r}, shard_tokens=500, advance=kill)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with pytest.raises(DataError, match="unfinished"):
        Corpus.open(out)
    written = []
    prepare(inputs, out, tokenizer=vocab, shard_tokens=500, advance=written.append)
    assert written[0] > 2000
    assert snapshot(out) == snapshot(prepare(inputs, tmp_path / "unbroken", tokenizer=vocab, shard_tokens=500).path)


def test_a_finished_shard_that_was_damaged_is_not_continued_from(inputs, out, vocab):
    with pytest.raises(ZeroDivisionError):
        prepare(inputs, out, tokenizer=vocab, shard_tokens=500, advance=lambda tokens: 1 / (tokens < 2500))
    (out / "train-00000.bin").write_bytes((out / "train-00000.bin").read_bytes()[::-1])
    with pytest.raises(DataError, match=r"train-00000\.bin was lost or changed"):
        prepare(inputs, out, tokenizer=vocab, shard_tokens=500, advance=pytest.fail)


def test_a_corpus_that_was_started_in_another_form_is_not_continued(inputs, out, vocab):
    with pytest.raises(ZeroDivisionError):
        prepare(inputs, out, tokenizer=vocab, shard_tokens=500, advance=lambda tokens: 1 / (tokens < 2500))
    (out / "progress.json").write_text((out / "progress.json").read_text().replace("document rows", "sentence rows"))
    with pytest.raises(DataError, match="texts in another form"):
        prepare(inputs, out, tokenizer=vocab, shard_tokens=500, advance=pytest.fail)
