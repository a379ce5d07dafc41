import json

import pytest

from paribus.data.io.errors import DataError
from paribus.data.tokenizer.tokenizer import Tokenizer
from tests.data.support import write_gpt2_files

TEXT = "Babu badu  bafu, é 北京.\n"


@pytest.fixture
def original(tmp_path):
    return write_gpt2_files(tmp_path)


@pytest.mark.parametrize("name", ["", "vocab.json", "merges.txt"])
def test_it_gives_the_original_ids_and_appends_berts_tokens(tmp_path, original, name):
    tokenizer = Tokenizer.load(tmp_path / name)
    assert tokenizer.encode([TEXT]) == [original.encode(TEXT).ids]
    assert (tokenizer.cls, tokenizer.sep, tokenizer.mask, tokenizer.pad) == (301, 302, 303, 304)
    assert (tokenizer.given_size, tokenizer.size, tokenizer.special_ids) == (301, 305, set(range(300, 305)))


def test_text_cannot_forge_its_special_tokens(tmp_path, original):
    text = "a<|endoftext|>[MASK]"
    assert Tokenizer.load(tmp_path).encode([text]) == [original.encode(text).ids]


def test_openais_names_and_windows_files_give_the_same_tokenizer(tmp_path, original):
    expected = Tokenizer.load(tmp_path).fingerprint
    for old, new in (("vocab.json", "encoder.json"), ("merges.txt", "vocab.bpe")):
        path = (tmp_path / old).rename(tmp_path / new)
        path.write_text(path.read_text(encoding="utf-8") + "\n", encoding="utf-16", newline="\r\n")
    assert Tokenizer.load(tmp_path).fingerprint == expected


def test_what_transformers_keeps_beside_it_counts(tmp_path, original):
    (tmp_path / "added_tokens.json").write_text('{"<pad>": 301}')
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    tokenizer = Tokenizer.load(tmp_path)
    assert (tokenizer.pad, tokenizer.encode([TEXT])) == (301, [original.encode(" " + TEXT).ids])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("merges.txt", None, r"merges\.txt is not beside it"),
        ("merges.txt", "#version: 0.2\nq q\n", r"merges\.txt, line 2: 'q q' is not a merge"),
        ("merges.txt", "#version: 0.2\n", "makes only 256 of the 301 tokens"),
        ("vocab.json", json.dumps({"a</w>": 0}), "not byte-level"),
        ("vocab.json", json.dumps({"a": "b"}), "neither a model nor a map"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, original, name, content, message):
    (tmp_path / name).write_text(content) if content else (tmp_path / name).unlink()
    with pytest.raises(DataError, match=message):
        Tokenizer.load(tmp_path)


def test_a_folder_of_two_tokenizers_is_not_guessed_at(tmp_path):
    for name in ("bert-vocab.txt", "gpt2-vocab.json"):
        (tmp_path / name).touch()
    with pytest.raises(DataError, match=r"both bert-vocab\.txt and gpt2-vocab\.json"):
        Tokenizer.load(tmp_path)


def test_a_prefix_space_is_stated_where_transformers_4_looks_for_it(tmp_path, original):
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    Tokenizer.load(tmp_path).save(tmp_path / "saved", separators=2)
    assert json.loads((tmp_path / "saved" / "tokenizer_config.json").read_text())["add_prefix_space"]
