import json
import subprocess
import sys

from typer.testing import CliRunner

from paribus.data.corpus.corpus import Corpus
from paribus.engine.cli import app
from tests.support.corpus import json_lines, make_corpus, make_documents


def paribus(*arguments):
    return subprocess.run([sys.executable, "-m", "paribus", *map(str, arguments)], capture_output=True, text=True)


def test_prepare_then_inspect(tmp_path):
    (tmp_path / "text").write_text(json_lines([[], *make_documents(20)]))
    prepared = paribus("prepare", tmp_path / "text", "--out", tmp_path / "c", "--train-vocab", 99, "--validation", 0.2)
    assert (prepared.returncode, prepared.stdout) == (0, "")
    assert "JSON Lines, document rows; 20 documents" in prepared.stderr
    assert "skipped documents with no text: 1" in prepared.stderr

    summary = json.loads(paribus("inspect", tmp_path / "c", "--json").stdout)
    assert (summary["documents"], summary["splits"]["validation"]["documents"]) == (20, 4)
    assert summary["tokens"] == sum(path.stat().st_size for path in tmp_path.glob("c/*.bin")) // 2
    assert summary["fingerprint"] in prepared.stderr


def test_the_options_for_languages_and_for_wrong_guesses(tmp_path):
    (tmp_path / "text").write_text("id;satz\n1;Am 3. Mai kam Jiří.\n2;Er blieb.\n", encoding="cp1250")
    options = "--train-vocab 99 --cased --strip-accents --language de --encoding cp1250 --text-field satz --form book"
    result = CliRunner().invoke(
        app, ["prepare", str(tmp_path / "text"), "--out", str(tmp_path / "c"), *options.split()]
    )
    assert result.exit_code == 0
    corpus = Corpus.open(tmp_path / "c")
    assert [corpus.tokenizer.decode(ids.tolist()) for ids in corpus.sequences("train", 64)] == [
        "Am 3. Mai kam Jiri. Er blieb."
    ]
    assert corpus.manifest.inputs[0].sentences == 2


def test_inspect_finds_an_altered_shard(tmp_path):
    shard = make_corpus(tmp_path).path / "train-00000.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    result = paribus("inspect", tmp_path, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "train-00000.bin is damaged" in result.stderr
    assert "Traceback" not in result.stderr
