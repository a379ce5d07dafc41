from hypothesis import given
from hypothesis import strategies as st

from paribus.data.forms import MAX_PASSAGE, split_sentences, unescape


@given(st.text(st.sampled_from('aB1 .!?"()“”。।é\n😀') | st.characters(codec="utf-8")))
def test_splitting_loses_only_white_space(text):
    assert "".join("".join(split_sentences(text, "en")).split()) == "".join(text.split())


def test_a_huge_line_is_cut_between_words_if_it_has_any():
    for word in ("words ", "x"):
        line = word * 3 * MAX_PASSAGE
        pieces = list(split_sentences(line, "en"))
        assert max(map(len, pieces)) <= MAX_PASSAGE
        assert (" " if " " in word else "").join(pieces) == line.strip()


def test_only_whole_entities_are_decoded():
    assert unescape("a &lt; b &amp;&#772; ?a=1&copy=2") == "a < b &\u0304 ?a=1&copy=2"
