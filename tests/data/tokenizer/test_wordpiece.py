import unicodedata
from itertools import chain

import pytest

from paribus.data.tokenizer.wordpiece import sample_evenly, train_wordpiece
from tests.support.corpus import make_documents


def train(sample, size, lowercase=True, strip_accents=False):
    return train_wordpiece(sample, size, lowercase=lowercase, strip_accents=strip_accents)


@pytest.mark.parametrize("size", [40, 150])
def test_training_repeats_despite_ties(size):
    sample = [*chain(*make_documents(20)), " ".join(map(chr, range(0x430, 0x450)))]
    first, *others = (train(sample, size).get_vocab() for _ in range(5))
    assert sorted(first.values()) == list(range(size))
    assert all(other == first for other in others)


@pytest.mark.parametrize(
    "text",
    ["हिन्दी एक भाषा है।", "tiếng việt có dấu", "ภาษาไทยไม่มีช่องว่าง" * 12, "中文没有空格。"],
    ids=["hi", "vi", "th", "zh"],
)
def test_other_scripts_lose_nothing(text):
    tokenizer = train([text], 80)
    tokens = tokenizer.encode(unicodedata.normalize("NFD", text)).tokens
    assert "".join(token.removeprefix("##") for token in tokens) == text.replace(" ", "")


def test_case_and_accent_options():
    assert train(["Café"], 40).encode("Café").tokens == ["café"]
    assert train(["Café"], 40, lowercase=False, strip_accents=True).encode("Café").tokens == ["Cafe"]


def test_the_sample_is_bounded_and_reaches_the_end():
    texts = [f"{number:010}" for number in range(10_000)]
    assert sample_evenly(iter(texts), 1000) == texts[::128]
