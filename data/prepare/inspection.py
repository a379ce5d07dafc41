"""What is counted in the text on its way to the tokenizer, for the report. None of it changes a token."""

import re
from collections.abc import Sequence
from itertools import filterfalse

from paribus.data.corpus.manifest import MARKUP, SEPARATORS, WORDS
from paribus.data.prepare.forms import SEPARATOR

_MARKUP = re.compile(
    r"</?[a-zA-Z]\w*(\s*/?>| [\w-]+=)|<\|\w+\|>|__[A-Z]+__|\{\{|\[\["
    r"|^\s*(([-=_*#~%])( ?\3){2,}|\[[A-Z_]{2,}\])\s*$"  # a line of its own, such as * * * or [SEP]
)
_SIGNS = (*"<_{[=*#~%", "---")  # separators and markup have one, and `in` is far faster than a pattern
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


def inspect_sentences(sentences: Sequence[str]) -> dict[str, int]:
    """In a script that has no spaces, each character counts as a word."""
    text = " ".join(sentences)
    foreign = "".join(filterfalse(str.isascii, sentences))
    counts = {WORDS: len(text.split()) + len(_UNSPACED.findall(foreign)), SEPARATORS: 0, MARKUP: 0}
    for at in {at for sign in _SIGNS if sign in text for at, sentence in enumerate(sentences) if sign in sentence}:
        if SEPARATOR.search(sentences[at]):
            counts[SEPARATORS] += 1
        elif _MARKUP.search(sentences[at]):
            counts[MARKUP] += 1
    return counts
