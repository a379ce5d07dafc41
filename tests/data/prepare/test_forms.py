from collections import Counter

import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.prepare.forms import FORMS, MAX_PASSAGE, Context, sentences, split_sentences, unescape


@given(st.text(st.sampled_from('aB1 .!?"()“”。।é\n😀') | st.characters(codec="utf-8")))
def test_splitting_loses_only_white_space(text):
    assert "".join("".join(split_sentences(text, "en")).split()) == "".join(text.split())


def test_a_huge_line_is_cut_between_words_if_it_has_any():
    for word in ("words ", "x"):
        line = word * 3 * MAX_PASSAGE
        pieces = list(split_sentences(line, "en"))
        assert max(map(len, pieces)) <= MAX_PASSAGE
        assert (" " if " " in word else "").join(pieces) == line.strip()


@pytest.mark.parametrize("form", ["book", "document-rows", "sentence-lines"])
@pytest.mark.parametrize("separator", [" ", "\n"], ids=["one line", "one document"])
def test_the_splitters_work_grows_in_line_with_the_input(monkeypatch, form, separator):
    def work(repeats):
        """At worst the splitter takes the square of what it is given."""
        squares = []
        monkeypatch.setattr(sentencex, "segment", lambda _, text: squares.append(len(text) ** 2) or [text])
        lines = separator.join(['"It never closes' * 40] * repeats).split("\n")
        for document in FORMS[form](iter(lines), Context("en", Counter())):
            for paragraph in document:
                list(sentences(FORMS[form], paragraph, "en"))
        return sum(squares)

    assert 0 < work(800) < 4.4 * work(200)


def test_only_whole_entities_are_decoded():
    assert unescape("a &lt; b &amp;&#772; ?a=1&copy=2") == "a < b &\u0304 ?a=1&copy=2"
