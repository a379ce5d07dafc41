import gzip
import json
import os
import signal
import subprocess
import sys
import time
from itertools import chain, count
from types import SimpleNamespace

import joblib
import pyarrow
import pyarrow.parquet
import pytest

from paribus.data.io.errors import DataError
from paribus.data.prepare import blocks, preparation
from paribus.data.prepare.preparation import prepare
from paribus.data.prepare.readers import detect
from paribus.data.prepare.workers import start_workers, worker_count
from tests.data.support import snapshot, stored, write_gpt2_files, write_pair
from tests.support.corpus import json_lines, make_documents

DOCUMENTS = make_documents(30)
TEXTS = [" ".join(document) for document in DOCUMENTS]


@pytest.fixture
def texts(tmp_path):
    """Files of many kinds, of which some have notes."""
    folder = tmp_path / "texts"
    folder.mkdir()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress((json_lines([[], *DOCUMENTS]) + "broken\n").encode()))
    (folder / "b.csv").write_text("id,text\n" + "".join(f'{number},"{text}"\n' for number, text in enumerate(TEXTS)))
    (folder / "c.txt").write_text("\n\n".join(map("\n".join, DOCUMENTS)))
    (folder / "d.txt").touch()
    pyarrow.parquet.write_table(pyarrow.table({"text": TEXTS}), folder / "e.parquet")
    (folder / "f.txt").write_text("<doc>\n" + "\n".join(TEXTS) + "\n</doc>\n")
    return folder


def use_workers(monkeypatch, small_file):
    monkeypatch.setattr(preparation, "worker_count", lambda *_: 2)
    monkeypatch.setattr(blocks, "_SMALL_FILE", small_file)
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 300)


@pytest.mark.parametrize("small_file", [0, 1 << 20], ids=["read by the caller", "read by workers"])
def test_workers_write_the_same_bytes_even_after_a_stop(tmp_path, texts, monkeypatch, small_file):
    write_gpt2_files(tmp_path)
    write_pair(texts / "cc", [[[6, 7, 300]], [[8], [9]]])
    options = {"tokenizer": str(tmp_path / "vocab.json"), "validation": 0.1, "shard_tokens": 500}
    alone = prepare([texts], tmp_path / "alone", **options)
    use_workers(monkeypatch, small_file)
    with pytest.raises(ZeroDivisionError):
        prepare([texts], tmp_path / "out", **options, advance=lambda tokens: 1 / (tokens < alone.tokens / 3))
    assert snapshot(prepare([texts], tmp_path / "out", **options).path) == snapshot(alone.path)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet"])
def test_a_small_file_that_expands_is_still_taken_a_block_at_a_time(tmp_path, monkeypatch, name):
    texts, path = [TEXTS[0]] * 500, tmp_path / name
    if name == "a.parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path, write_statistics=False)
    else:
        path.write_bytes(gzip.compress(json_lines([text] for text in texts).encode()))
    use_workers(monkeypatch, small_file=8000)
    assert blocks.file_cost(path) < 8000 < sum(map(len, texts))
    held = []  # the results of each task
    pool = SimpleNamespace(count=2, map=lambda run, tasks: held.extend(map(run, tasks)) or held)
    assert sum(blocks.map_blocks(pool, lambda block: [len(block)], [(0, detect(path))], "en", (0, 0))) > 500
    assert max(map(len, held)) == 1


def test_workers_give_the_same_sample_to_train_on(tmp_path, texts, monkeypatch):
    alone = prepare([texts], tmp_path / "alone", train_vocab=150)
    use_workers(monkeypatch, small_file=4000)
    assert snapshot(prepare([texts], tmp_path / "out", train_vocab=150).path) == snapshot(alone.path)


def test_a_document_starts_with_no_space_wherever_a_block_ends(tmp_path, monkeypatch):
    write_gpt2_files(tmp_path)
    (tmp_path / "text").write_text(json.dumps({"text": "\n" * 20 + "Babu badu." + "\n" * 20 + "Bafu."}))
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 50)
    corpus = prepare([tmp_path / "text"], tmp_path / "out", tokenizer=str(tmp_path / "vocab.json"))
    assert corpus.tokenizer.decode(stored(corpus)[0]) == "Babu badu. Bafu."


def test_the_first_bad_file_is_named_whoever_reads_it(tmp_path, vocab, monkeypatch):
    """Both are sound for as long as it takes to tell their form."""
    sentences = list(chain(*DOCUMENTS))
    (tmp_path / "small.gz").write_bytes(gzip.compress(b"Babu badu.\n" * 20_000)[:-8])
    (tmp_path / "large.gz").write_bytes(gzip.compress("\n".join(sentences * 30).encode(), 0)[:-8])
    use_workers(monkeypatch, small_file=4000)
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 1 << 20)
    with pytest.raises(DataError, match=r"Cannot read .*small\.gz"):
        prepare([tmp_path / "small.gz", tmp_path / "large.gz"], tmp_path / "out", tokenizer=vocab)


def test_workers_start_only_for_enough_text_and_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    assert [worker_count(megabytes << 20) for megabytes in (0, 3, 6, 1000)] == [0, 0, 3, 8]
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    assert worker_count(1 << 30) == 0


def test_workers_run_only_a_little_ahead_and_a_death_is_an_error():
    with start_workers(2, preload="os") as workers:
        items = count()
        assert next(workers.map(str, items)) == "0"
        assert next(items) < 10
        with pytest.raises(ChildProcessError, match="a worker process died"):
            list(workers.map(os._exit, [1]))


def test_the_work_is_shared_out_and_leaving_does_not_wait_for_it():
    with start_workers(2, preload="os") as workers:
        assert len(set(workers.map(eval, ["__import__('os').getpid()"] * 4)) - {os.getpid()}) == 2
        start = time.monotonic()
        next(workers.map(time.sleep, [0, 60, 60, 60]))
    assert time.monotonic() - start < 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_caller_or_says_a_word(tmp_path, texts, vocab, number):
    """The script has no guard for `__main__`. Its stderr closes only when the workers, which share it, are gone too."""
    (tmp_path / "script.py").write_text(f"""
import os, signal
from pathlib import PosixPath
from paribus.data.prepare import preparation
signal.signal(signal.SIGINT, signal.default_int_handler)
counts = iter([0, 2])  # to look at the files, and to tokenize them
preparation.worker_count = lambda size: next(counts)
stop = lambda tokens: os.killpg(0, {number})
try:
    preparation.prepare([{texts!r}], {tmp_path / "out"!r}, tokenizer={vocab!r}, advance=stop)
except KeyboardInterrupt:
    raise SystemExit(130)
""")
    command = [sys.executable, tmp_path / "script.py"]
    result = subprocess.run(command, capture_output=True, start_new_session=True, timeout=120)
    assert (result.returncode, result.stderr) == (130 if number == signal.SIGINT else -number, b"")
