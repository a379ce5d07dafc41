"""What batches need to know about a tokenizer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tokenizers
from numpy.typing import NDArray


@dataclass(frozen=True)
class Vocabulary:
    size: int
    cls: int
    sep: int
    mask: int
    special_ids: frozenset[int] = frozenset()  # the three above are special whether or not they are listed
    continuing_ids: frozenset[int] | None = frozenset()  # such as `##ing`. None if the tokenizer does not tell

    @cached_property
    def continues_word(self) -> NDArray[np.bool_]:
        """For each id, whether it belongs to the word of the token before it."""
        return np.isin(np.arange(self.size), list(self.continuing_ids or ()))

    @cached_property
    def is_ordinary(self) -> NDArray[np.bool_]:
        """For each id, whether it is not a special token."""
        ordinary = np.ones(self.size, dtype=np.bool_)
        ordinary[[self.cls, self.sep, self.mask, *self.special_ids]] = False
        return ordinary

    @cached_property
    def ordinary_ids(self) -> NDArray[np.int32]:
        return np.flatnonzero(self.is_ordinary).astype(np.int32)


def continuing_ids(backend: tokenizers.Tokenizer) -> frozenset[int] | None:
    """WordPiece marks the tokens that continue a word. Byte-level BPE and SentencePiece mark the space before one."""
    vocab = backend.get_vocab()
    if prefix := getattr(backend.model, "continuing_subword_prefix", None):
        return frozenset(id_ for token, id_ in vocab.items() if token.startswith(prefix))
    spelled = "".join(backend.encode("a a", add_special_tokens=False).tokens)
    marks = ("Ġ", "Ċ", "ĉ") if "Ġ" in spelled else ("▁",) if "▁" in spelled else ()  # space, new line, tab
    return frozenset(id_ for token, id_ in vocab.items() if not token.startswith(marks)) if marks else None
