"""Train a WordPiece vocabulary on a sample of text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MIN_SIZE, MAX_SIZE = 32, 1 << 22
SAMPLE_CHARACTERS = 1 << 26

_MAX_WORD = 100  # BERT's limit, beyond which a word is unknown
_COVERAGE = 0.9995  # of the sample's characters, as in SentencePiece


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
    tokenizer = bert_pipeline({}, "[UNK]")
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
    trained = bert_pipeline(tokenizer.get_vocab(with_added_tokens=False), "[UNK]")
    trained.normalizer, trained.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    return trained


def bert_pipeline(vocab: dict[str, int], unknown: str) -> Tokenizer:
    """With no normalizer yet. `BertWordPieceTokenizer` would refuse a vocabulary that lacks [CLS] or [SEP]."""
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
