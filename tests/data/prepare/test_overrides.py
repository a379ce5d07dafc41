import json
import textwrap
from pathlib import Path

import pytest

from paribus.data.io.errors import DataError
from paribus.data.prepare.overrides import Overrides, Reading
from paribus.data.prepare.preparation import prepare
from tests.support.corpus import json_lines, make_documents

DOCUMENTS = make_documents(12)


@pytest.fixture
def prepared(tmp_path_factory, vocab):
    def prepared(content, **overrides):
        folder = tmp_path_factory.mktemp("overrides")
        (folder / "text").write_bytes(content if isinstance(content, bytes) else content.encode())
        return prepare([folder / "text"], folder / "out", tokenizer=vocab, overrides=Overrides.parse(**overrides))

    return prepared


def described(corpus):
    return "\n".join(corpus.manifest.inputs[0].describe())


def test_the_nearest_path_decides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [Path("a/lang=en/x"), tmp_path / "a/y", Path("ab")]
    overrides = Overrides.parse(["Sentence Rows", "a/lang=en=wikitext", "./b/../a/=book"], ["ab=Windows-1251"])
    assert list(overrides.readings(files).values()) == [
        Reading("wikitext"),
        Reading("book"),
        Reading("sentence-rows", "cp1251"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": ["novel"]}, "--form is 'novel'. Give one of sentence-lines"),
        ({"form": ["book", "wikitext"]}, "both book and wikitext"),
        ({"form": ["typo=book"]}, "typo, which is none of the inputs"),
        ({"encoding": ["base64"]}, "--encoding 'base64' is unknown"),
        ({"text_field": [""]}, "--text-field is ''"),
    ],
)
def test_bad_overrides_are_refused(prepared, options, message):
    with pytest.raises(DataError, match=message):
        prepared("Babu.", **options)


def test_the_warning_about_single_sentences_names_the_form_that_ends_it(prepared):
    content = "\n\n".join(sentence for document in DOCUMENTS for sentence in document)
    assert "--form book" in described(prepared(content))
    assert "book; 1 document," in described(prepared(content, form=["book"]))


def test_a_form_holds_for_each_record_of_several_lines(prepared):
    wrapped = json_lines([textwrap.wrap(" ".join(document), 30) for document in DOCUMENTS])
    assert prepared(wrapped, form=["book"]).fingerprint == prepared(json_lines(DOCUMENTS)).fingerprint
    rows = json_lines([[sentence] for sentence in DOCUMENTS[0] * 2])
    assert prepared(rows, form=["sentence-rows"]).documents == 1


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (json.dumps({"url": "", "title": "Babu.", "Body": "Bedu."}), "--text-field", {"text_field": ["title"]}),
        (json.dumps({"text": 1, "Body": "Babu."}), "--text-field", {"text_field": ["body"]}),
        ("id\tbody\n1\tBabu.", "--text-field", {"text_field": ["body"]}),
        ("<html> is a tag.", "--form", {"form": ["book"]}),
        ("1\tBabu.\n2\tBabu.", "--form", {"form": ["book"]}),
        ("Это русский текст".encode("cp1251"), "--encoding", {"encoding": ["cp1251"]}),
        (("今天天气很好。" * 9).encode("utf-16-le"), "--encoding", {"encoding": ["utf-16"]}),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(prepared, content, message, option):
    with pytest.raises(DataError, match=message):
        prepared(content)
    assert prepared(content, **option).documents == 1


def test_a_form_does_not_hide_a_mistyped_column(prepared):
    with pytest.raises(DataError, match="no column `bdy`"):
        prepared("id\tbody\n1\tBabu.", form=["sentence-rows"], text_field=["bdy"])


def test_a_guessed_encoding_is_warned_of(prepared):
    content = "Příliš mnoho lidí tady je.".encode("cp1250")
    assert "give --encoding" in described(prepared(content))
    assert "--encoding" not in described(prepared(content, encoding=["cp1250"]))


def test_other_overrides_make_another_job(tmp_path, vocab):
    (tmp_path / "text").write_text(json_lines(DOCUMENTS))
    prepare([tmp_path / "text"], tmp_path / "out", tokenizer=vocab)
    with pytest.raises(DataError, match="different --form"):
        prepare([tmp_path / "text"], tmp_path / "out", tokenizer=vocab, overrides=Overrides.parse(["book"]))
