"""WordPiece pipelines: from a vocab.txt, or trained on a sample of text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.tokenizer.added_tokens import restore_added_tokens

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MIN_SIZE, MAX_SIZE = 32, 1 << 22
SAMPLE_CHARACTERS = 1 << 26
BRACKETED = re.compile(r"\[.+\]|<.+>")  # as special tokens are

_BERT_CLASSES = {f"{name}Tokenizer" for name in ("Bert", "ConvBert", "DistilBert", "Electra", "MobileBert", "MPNet")}
_MAX_WORD = 100  # BERT's limit, beyond which a word is unknown
_COVERAGE = 0.9995  # of the sample's characters, as in SentencePiece


def wordpiece_from_file(path: Path, config: Mapping[str, Any]) -> Tokenizer:
    """BERT's pipeline around a vocab.txt. Where `config` is silent, the tokens show if case and accents were kept."""
    kind = config.get("tokenizer_class") or "BertTokenizer"
    if kind.removesuffix("Fast") not in _BERT_CLASSES or config.get("do_basic_tokenize") is False:
        raise DataError(f"{path} is for a {kind} that does not split text as BERT does. Give a tokenizer.json.")
    tokens = [line.rstrip(" \t") for line in read_lines(path, Counter())]
    while tokens and not tokens[-1].strip():
        tokens.pop()
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    unknown = next((token for token in (config.get("unk_token"), "[UNK]", "<unk>") if token in tokens), None)
    if unknown is None:
        raise DataError(f"{path} has no [UNK] line. A WordPiece vocabulary has one token a line, [UNK] among them.")
    text = "".join(token for token in vocab if not BRACKETED.fullmatch(token))
    lowercase = config.get("do_lower_case", text == text.lower())
    accented = any(unicodedata.category(character) == "Mn" for character in unicodedata.normalize("NFD", text))
    strip_accents = False if accented and "do_lower_case" not in config else None  # None follows `lowercase`
    tokenizer = _bert(vocab, unknown)
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    restore_added_tokens(tokenizer, path, config)
    return tokenizer


def sample_evenly(texts: Iterable[str], characters: int = SAMPLE_CHARACTERS) -> list[str]:
    """Every n-th text, for the least power of two n that keeps the sample within `characters`."""
    sample: list[str] = []
    stride, size = 1, 0
    for number, text in enumerate(texts):
        if number % stride == 0:
            sample.append(text)
            size += len(text)
            while size > characters and len(sample) > 1:
                sample, stride = sample[::2], 2 * stride
                size = sum(map(len, sample))
    return sample


def train_wordpiece(sample: Sequence[str], size: int, *, lowercase: bool, strip_accents: bool) -> Tokenizer:
    """A vocabulary of `size` tokens, or fewer if the sample runs out of words. The same sample gives the same ids."""
    tokenizer = _bert({}, "[UNK]")
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)]
    )
    # In a script without spaces a whole clause is one word. Cut it, or it would be one unknown token.
    cut = pre_tokenizers.Split(Regex(f".{{{_MAX_WORD}}}"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), cut])

    # The trainer breaks ties by id, and would number "##" characters and drop rare ones in hash-table order.
    # Handing it the whole alphabet, as special tokens, leaves it nothing to choose.
    alphabet = _alphabet(tokenizer, sample, size - len(SPECIAL_TOKENS))
    characters = [token for token in alphabet if len(token) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=[*SPECIAL_TOKENS, *alphabet],
        initial_alphabet=characters,
        limit_alphabet=len(characters),
        show_progress=False,
    )
    tokenizer.train_from_iterator(sample, trainer)
    trained = _bert(tokenizer.get_vocab(with_added_tokens=False), "[UNK]")
    trained.normalizer, trained.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    return trained


def _bert(vocab: dict[str, int], unknown: str) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token=unknown, max_input_chars_per_word=_MAX_WORD))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _alphabet(tokenizer: Tokenizer, sample: Sequence[str], room: int) -> list[str]:
    """The commonest characters, also with "##" if they can continue a word. Rare ones stop at a quarter of `room`."""
    raw: Counter[str] = Counter()
    for text in sample:
        raw.update(unicodedata.normalize("NFC", text))
    counts: Counter[str] = Counter()
    for character, count in raw.items():
        for normal in "".join(tokenizer.normalizer.normalize_str(character).split()):
            counts[normal] += count

    alphabet: list[str] = []
    wanted = _COVERAGE * counts.total()
    for character, count in counts.most_common():
        words = tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str("a" + character))
        tokens = [character, "##" + character] if len(words) == 1 else [character]
        if len(alphabet) + len(tokens) > (room if wanted > 0 else room // 4):
            break
        alphabet += tokens
        wanted -= count
    return sorted(alphabet)
