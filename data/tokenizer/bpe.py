"""GPT-2's byte-level pipeline, from a vocab.json and its merges.txt."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.tokenizer.added_tokens import restore_added_tokens
from paribus.data.tokenizer.wordpiece import BRACKETED

VOCAB, MERGES = "vocab.json", "merges.txt"

_PARTNERS = {VOCAB: MERGES, "encoder.json": "vocab.bpe"}  # how the two names end; the second pair is OpenAI's


def vocab_of(path: Path) -> Path:
    """The vocabulary that goes with `path` if that is a file of merges, and otherwise `path`."""
    return _partner(path, {merges: vocab for vocab, merges in _PARTNERS.items()}) or path


def bpe_from_files(path: Path, vocab: dict[str, int], config: Mapping[str, Any]) -> Tokenizer:
    """`vocab` is the content of `path`."""
    merges_path = _partner(path, _PARTNERS) or path.with_name(MERGES)
    if not merges_path.is_file():
        raise DataError(f"{path} is a BPE vocabulary, and {merges_path.name} is not beside it. Copy that there too.")
    if "Ġ" not in vocab or any(token.endswith("</w>") for token in vocab):
        raise DataError(f"{path} is not byte-level, as GPT-2's vocabulary is. Give this tokenizer's tokenizer.json.")
    merges = _read_merges(merges_path, vocab)
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))
    tokenizer.decoder = decoders.ByteLevel()

    # The file does not say which tokens are special, but no merge makes them.
    made = {left + right for left, right in merges}
    unmade = sorted((token for token in vocab if len(token) > 1 and token not in made), key=vocab.__getitem__)
    special = list(filter(BRACKETED.fullmatch, unmade))
    if len(unmade) - len(special) > 10 + len(vocab) // 100:
        raise DataError(
            f"{merges_path} makes only {len(vocab) - len(unmade):,} of the {len(vocab):,} tokens in {path.name}. "
            "Check that it belongs to that vocabulary and was copied whole."
        )
    restore_added_tokens(tokenizer, path, config)
    tokenizer.add_special_tokens(special)
    return tokenizer


def _partner(path: Path, endings: Mapping[str, str]) -> Path | None:
    for ending, other in endings.items():
        if path.name.endswith(ending):
            return path.with_name(path.name.removesuffix(ending) + other)
    return None


def _read_merges(path: Path, vocab: Mapping[str, int]) -> list[tuple[str, str]]:
    merges = []
    for number, line in enumerate(read_lines(path, Counter()), 1):
        if (parts := line.split()) and not line.startswith("#version"):
            if len(parts) != 2 or not all(token in vocab for token in (*parts, "".join(parts))):
                raise DataError(
                    f"{path}, line {number}: {line[:40]!r} is not a merge of this vocabulary's tokens. "
                    "Give the vocabulary and merges that were made together."
                )
            merges.append((parts[0], parts[1]))
    return merges
