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
        marked = [(text, text.isascii() and text.isprintable()) for text in texts]
        plain = iter(encode(shortcut, [normalize(text) for text, is_plain in marked if is_plain]))
        others = iter(encode(backend, [text for text, is_plain in marked if not is_plain]))
        return [next(plain if is_plain else others) for _, is_plain in marked]

    return encode_both_ways
