"""BERT's pipeline from a vocab.txt, and GPT-2's from a vocab.json and its merges.txt.

The lines are read here: `tokenizers` takes a BOM for part of a token, and an empty last line for one more token.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, ByteLevelBPETokenizer, Tokenizer, normalizers

from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.tokenizer.wordpiece import bert_pipeline

BPE_VOCAB, MERGES, ADDED_TOKENS = "vocab.json", "merges.txt", "added_tokens.json"

_BRACKETED = re.compile(r"\[.+\]|<.+>")  # as special tokens are
_BERT_CLASSES = {f"{name}Tokenizer" for name in ("Bert", "ConvBert", "DistilBert", "Electra", "MobileBert", "MPNet")}
_PARTNERS = {BPE_VOCAB: MERGES, "encoder.json": "vocab.bpe"}  # how the two names end; the second pair is OpenAI's


def read_definition(path: Path, config: Mapping[str, Any]) -> str:
    """The text of a tokenizer.json, from a file of any kind."""
    if path.suffix.lower() != ".json":
        return str(_wordpiece(path, config).to_str())
    text = "\n".join(read_lines(path, Counter()))
    if path.name == "tokenizer.json" or isinstance((content := json.loads(text)).get("model"), dict):
        return text
    if not all(isinstance(id_, int) for id_ in content.values()):
        raise ValueError("it holds neither a model nor a map from tokens to ids")
    return str(_byte_level_bpe(path, content, config).to_str())


def vocab_of(path: Path) -> Path:
    """The vocabulary that goes with `path` if that is a file of merges, and otherwise `path`."""
    return _partner(path, {merges: vocab for vocab, merges in _PARTNERS.items()}) or path


def _partner(path: Path, endings: Mapping[str, str]) -> Path | None:
    for ending, other in endings.items():
        if path.name.endswith(ending):
            return path.with_name(path.name.removesuffix(ending) + other)
    return None


def _wordpiece(path: Path, config: Mapping[str, Any]) -> Tokenizer:
    """Where `config` is silent, the tokens show if case and accents were kept."""
    kind = config.get("tokenizer_class") or "BertTokenizer"
    if kind.removesuffix("Fast") not in _BERT_CLASSES or config.get("do_basic_tokenize") is False:
        raise DataError(f"{path} is for a {kind} that does not split text as BERT does. Give a tokenizer.json.")
    tokens = [line.rstrip(" \t") for line in read_lines(path, Counter())]
    while tokens and not tokens[-1].strip():
        tokens.pop()
    unknown = next((token for token in (config.get("unk_token"), "[UNK]", "<unk>") if token in tokens), None)
    if unknown is None:
        raise DataError(f"{path} has no [UNK] line. A WordPiece vocabulary has one token a line, [UNK] among them.")
    text = "".join(token for token in tokens if not _BRACKETED.fullmatch(token))
    lowercase = config.get("do_lower_case", text == text.lower())
    accented = any(unicodedata.category(character) == "Mn" for character in unicodedata.normalize("NFD", text))
    strip_accents = False if accented and "do_lower_case" not in config else None  # None follows `lowercase`
    tokenizer = bert_pipeline({token: id_ for id_, token in enumerate(tokens)}, unknown)
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    _restore_added_tokens(tokenizer, path, config)
    return tokenizer


def _byte_level_bpe(path: Path, vocab: dict[str, int], config: Mapping[str, Any]) -> ByteLevelBPETokenizer:
    merges_path = _partner(path, _PARTNERS) or path.with_name(MERGES)
    if not merges_path.is_file():
        raise DataError(f"{path} is a BPE vocabulary, and {merges_path.name} is not beside it. Copy that there too.")
    if "Ġ" not in vocab or any(token.endswith("</w>") for token in vocab):
        raise DataError(f"{path} is not byte-level, as GPT-2's vocabulary is. Give this tokenizer's tokenizer.json.")
    merges = _read_merges(merges_path, vocab)
    tokenizer = ByteLevelBPETokenizer(vocab, merges, add_prefix_space=bool(config.get("add_prefix_space")))

    # The file does not say which tokens are special, but no merge makes them.
    made = {left + right for left, right in merges}
    unmade = sorted((token for token in vocab if len(token) > 1 and token not in made), key=vocab.__getitem__)
    special = list(filter(_BRACKETED.fullmatch, unmade))
    if len(unmade) - len(special) > 10 + len(vocab) // 100:
        raise DataError(
            f"{merges_path} makes only {len(vocab) - len(unmade):,} of the {len(vocab):,} tokens in {path.name}. "
            "Check that it belongs to that vocabulary and was copied whole."
        )
    _restore_added_tokens(tokenizer, path, config)
    tokenizer.add_special_tokens(special)
    return tokenizer


def _read_merges(path: Path, vocab: Mapping[str, int]) -> list[tuple[str, str]]:
    """Checked here, since `tokenizers` can panic on the merges of another vocabulary."""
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


def _restore_added_tokens(tokenizer: Tokenizer | ByteLevelBPETokenizer, path: Path, config: Mapping[str, Any]) -> None:
    """Transformers keeps them in the config now, and kept them in a file of their own before."""
    older = path.with_name(ADDED_TOKENS)
    added = {}
    if "added_tokens_decoder" in config:
        added = {int(id_): AddedToken(**fields) for id_, fields in config["added_tokens_decoder"].items()}
    elif path.stem == "vocab" and older.is_file():
        added = {id_: AddedToken(content) for content, id_ in json.loads(older.read_bytes()).items()}
    for id_, token in sorted(added.items()):
        tokenizer.add_tokens([token])
        if tokenizer.token_to_id(token.content) != id_:
            raise DataError(f"The added token '{token.content}' has the id {id_}, which does not follow {path}.")
