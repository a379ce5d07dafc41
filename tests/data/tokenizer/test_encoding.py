import string
from collections import Counter
from itertools import product

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers

from paribus.data.prepare.forms import Context
from paribus.data.prepare.readers import detect
from paribus.data.tokenizer.encoding import encode, fastest_encode
from paribus.data.tokenizer.tokenizer import Tokenizer

CHARACTERS = [*map(chr, range(128)), *"éÉeİßΣ北\u0301\u00a0\ufffd"]


def by_character(normalizer):
    """A pipeline whose ids show each character that the normalizer leaves."""
    backend = tokenizers.Tokenizer(models.WordLevel({c: i for i, c in enumerate(["?", *set(CHARACTERS) - {"?"}])}, "?"))
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    backend.add_special_tokens(["[MASK]"])
    backend.encode_special_tokens = True
    return backend


@pytest.mark.parametrize("switches", list(product([True, False], repeat=4)))
def test_every_character_is_normalized_as_bert_does_it(switches):
    backend = by_character(normalizers.BertNormalizer(*switches))
    texts = [*(f"A{character}b" for character in CHARACTERS), "", " ", "[MASK]", string.printable]
    assert fastest_encode(backend)(texts) == encode(backend, texts)


@given(st.lists(st.text(string.ascii_letters + " .[]") | st.text(CHARACTERS)))
def test_texts_of_both_kinds_keep_their_order(texts):
    backend = by_character(normalizers.BertNormalizer())
    assert fastest_encode(backend)(texts) == encode(backend, texts)


@pytest.mark.parametrize("normalized", [True, False])
def test_added_tokens_are_still_found(normalized):
    backend = by_character(normalizers.BertNormalizer())
    backend.add_tokens([tokenizers.AddedToken("New York", normalized=normalized)])
    ids = fastest_encode(backend)(["New York", "new york"])
    assert [len(each) for each in ids] == [1, 1 if normalized else 8]


def test_special_tokens_are_found_if_the_pipeline_looks_for_them():
    backend = by_character(normalizers.BertNormalizer())
    backend.encode_special_tokens = False
    assert fastest_encode(backend)(["[MASK]"]) == [[backend.token_to_id("[MASK]")]]


def test_tokens_that_share_an_id_both_keep_it():
    backend = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "b": 1}))
    backend.normalizer = normalizers.BertNormalizer()
    assert fastest_encode(backend)(["A", "b"]) == [[1], [1]]


def test_other_normalizers_still_run():
    backend = by_character(normalizers.Replace("a", "b"))
    assert fastest_encode(backend)(["a"]) == [[backend.token_to_id("b")]]


def test_real_text_gets_the_ids_of_berts_own_tokenizer(real_data):
    path = next(path for path in sorted((real_data / "corpus/wikiextractor-doc").rglob("*")) if path.is_file())
    texts = [sentence for document in detect(path).documents(Context("en", Counter())) for sentence in document]
    assert 0.5 < sum(map(str.isascii, texts)) / len(texts) < 1
    name = "google-bert/bert-base-uncased"
    assert Tokenizer.load(name).encode(texts) == encode(tokenizers.Tokenizer.from_pretrained(name), texts)
