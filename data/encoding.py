"""Ids for many texts at once, exactly as a `tokenizers` pipeline gives them, with no special tokens around them."""

from collections.abc import Callable, Sequence
from functools import partial

import tokenizers
from tokenizers import normalizers

Encode = Callable[[Sequence[str]], list[list[int]]]


def encode(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    return [encoding.ids for encoding in backend.encode_batch_fast(list(texts), add_special_tokens=False)]


def fastest_encode(backend: tokenizers.Tokenizer) -> Encode:
    """BERT's normalizer takes a third of the time, and does nothing to printable ASCII but lower its case.

    So such texts go round it, unless the pipeline looks for added tokens, which it may do before it normalizes.
    The pipeline must not truncate or pad.
    """
    added = backend.get_added_tokens_decoder().values()
    finds_added = not all(token.special and backend.encode_special_tokens for token in added)
    if finds_added or not isinstance(backend.normalizer, normalizers.BertNormalizer):
        return partial(encode, backend)
    shortcut = tokenizers.Tokenizer(backend.model)
    if backend.pre_tokenizer is not None:
        shortcut.pre_tokenizer = backend.pre_tokenizer
    normalize: Callable[[str], str] = str.lower if backend.normalizer.lowercase else str

    def encode_both_ways(texts: Sequence[str]) -> list[list[int]]:
        is_plain = [text.isascii() and text.isprintable() for text in texts]
        marked = list(zip(texts, is_plain, strict=True))
        plain = iter(encode(shortcut, [normalize(text) for text, mark in marked if mark]))
        others = iter(encode(backend, [text for text, mark in marked if not mark]))
        return [next(plain if mark else others) for mark in is_plain]

    return encode_both_ways
