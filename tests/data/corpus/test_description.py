import json

import pytest

from paribus.data.corpus import overlap
from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import corpus_warnings, describe, summarize, why_no_validation
from paribus.data.corpus.manifest import MARKUP, SEPARATORS
from paribus.data.prepare.overrides import Overrides
from paribus.data.prepare.preparation import prepare
from tests.support.corpus import WORDS, write_vocab

TEXTS = [f"{word.capitalize()} babu badu. Bafu {word}." for word in WORDS[:40]]  # of 7 tokens each


@pytest.fixture
def prepared(tmp_path_factory, vocab):
    def prepared(records, validation=0.1, tokenizer=vocab, shard_tokens=1 << 27, **overrides):
        folder = tmp_path_factory.mktemp("described")
        records = [{"id": 1, "text": record} if isinstance(record, str) else record for record in records]
        (folder / "text").write_text("\n".join(map(json.dumps, records)))
        options = {"validation": validation, "shard_tokens": shard_tokens, "overrides": Overrides.parse(**overrides)}
        return prepare([folder / "text"], folder / "out", tokenizer=tokenizer, **options)

    return prepared


def warned(corpus):
    """As both people and scripts are."""
    warnings = corpus_warnings(corpus)
    assert summarize(corpus)["warnings"] == warnings
    assert describe(corpus).count("  warning: ") == len(warnings)
    return "\n".join(warnings)


@pytest.mark.parametrize("validation", [0, 0.1, 0.5, 0.9])
def test_sound_text_gets_no_warning(prepared, validation):
    assert warned(prepared(TEXTS, validation)) == ""


@pytest.mark.parametrize(
    ("lengths", "asked", "share"), [((1, 9), 0.01, "90%"), ((1, 9), 0.5, "90%"), ((39, 1), 0.25, "2.5%")]
)
def test_a_share_far_from_that_asked_for_is_warned_of(prepared, lengths, asked, share):
    corpus = prepared([" ".join(TEXTS[:length]) for length in lengths], asked)
    assert f"validation has {share} of the tokens, where --validation asks for {asked:.0%}" in warned(corpus)
    assert f"tokens ({share})" in describe(corpus)


def test_the_advice_for_no_validation_split_names_all_that_is_missing(prepared):
    one = prepared(TEXTS[:1], 0.5)
    assert "One document cannot be split" in warned(one)
    advice = map(why_no_validation, [one, prepared(TEXTS[:1], 0), prepared(TEXTS, 0)])
    assert [("several files" in text, "--validation" in text) for text in advice] == [(1, 0), (1, 1), (0, 1)]


@pytest.mark.parametrize("compared", [2, 1 << 16])
def test_held_out_documents_with_a_copy_in_train_are_counted(prepared, monkeypatch, compared):
    monkeypatch.setattr(overlap, "_COMPARED", compared)
    texts = TEXTS.copy()  # 1, 11, 21 and 31 are held out
    texts[39] = texts[11] = texts[1].upper()
    texts[31], texts[0] = texts[21], texts[21] + " Babu."  # neither is a copy in train
    corpus = prepared(texts, shard_tokens=100)
    assert corpus.manifest.in_both_splits == (2, 14)
    assert "train has a copy of 2 of the 4 validation documents" in warned(corpus)


@pytest.mark.parametrize("lost", [{"body": "Babu."}, {"text": None, "body": "Babu."}, {"text": ""}, ["broken"]])
def test_lost_records_are_warned_of(prepared, lost):
    records = [{"id": 1, "text": text} for text in TEXTS[:36]]
    assert warned(prepared([*records, *[lost] * 3])) == ""
    assert "25% of records gave no text" in warned(prepared([*records, *[lost] * 12]))


def test_a_few_records_with_text_do_not_hide_the_others(prepared):
    records = [*TEXTS[:3], *({"body": text} for text in TEXTS[3:])]
    assert "92% of records gave no text" in warned(prepared(records, 0))
    assert warned(prepared(records, 0, text_field=["body"])) == ""


def test_empty_articles_and_empty_lines_are_not_lost_records(prepared):
    articles = [{"url": "", "title": "T", "text": text} for text in [*TEXTS, *[""] * 80]]
    assert warned(prepared(articles)) == warned(prepared([{"text": each["text"]} for each in articles])) == ""


@pytest.mark.parametrize(
    "markup",
    [
        '<templatestyles src="a/b.css" />',
        "a<br>b",
        "</ref>",
        "__NOTOC__",
        "{{x}}",
        "[[x]]",
        "<|user|>",
        "----",
        "* * *",
        "[SEP]",
    ],
)
def test_markup_is_counted(prepared, markup):
    corpus = prepared([*TEXTS, f"If a < b and c<d, then x_1 -- or [1] -- is > 0.\n{markup}"])
    assert corpus.manifest.inputs[0].notes == {MARKUP: 1}
    assert "markup is left in 1 of 82 sentences" in warned(corpus)


def test_the_warning_about_separators_names_the_form_that_removes_them(prepared):
    records = [f"{text}<|endoftext|>" for text in TEXTS]
    assert "--form separated" in warned(corpus := prepared(records))
    assert corpus.manifest.inputs[0].notes == {SEPARATORS: 40}
    assert prepared(records, form=["separated"]).fingerprint == prepared(TEXTS).fingerprint


def test_a_tokenizer_that_spells_words_out_is_warned_of(prepared, tmp_path):
    letters = "мовакнигрч"
    tokens = ["[UNK]", *".。今天气很好", *letters, *(f"##{letter}" for letter in letters)]
    vocab = str(write_vocab(tmp_path / "vocab.txt", tokens))
    assert "takes 5.0 tokens a word" in warned(prepared(["Мова книга. Мова книга."], 0, vocab))
    assert warned(prepared(["今天天气很好。今天很好。"], 0, vocab)) == ""


def test_a_manifest_that_lacks_the_newer_counts_is_described(prepared):
    path = prepared(TEXTS * 2, 0.3).path / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["in_both_splits"], manifest["inputs"][0]["measures"]
    path.write_text(json.dumps(manifest))
    assert warned(Corpus.open(path.parent)) == ""
