import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from paribus.data.loader.objectives.masking import Masking
from paribus.data.tokenizer.tokenizer import Tokenizer as Ours
from paribus.data.tokenizer.vocabulary import continuing_ids
from paribus.engine.core.exceptions import UserError
from paribus.engine.train.plan import check_words

TEXT = "a cat sat on unquestionably large mats"


def trained(model, trainer, pre_tokenizer):
    backend = Tokenizer(model())
    backend.pre_tokenizer = pre_tokenizer
    backend.train_from_iterator([TEXT], trainer(vocab_size=40, show_progress=False))
    return backend


@pytest.mark.parametrize(
    "parts",
    [
        (models.WordPiece, trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer()),
        (models.BPE, trainers.BpeTrainer, pre_tokenizers.ByteLevel()),
        (models.Unigram, trainers.UnigramTrainer, pre_tokenizers.Metaspace()),
    ],
    ids=["wordpiece", "bytes", "sentencepiece"],
)
def test_the_words_are_those_that_the_tokenizer_itself_finds(parts):
    backend = trained(*parts)
    encoding, continuing = backend.encode(TEXT), continuing_ids(backend)
    expected = [word == before for word, before in zip(encoding.word_ids, [None, *encoding.word_ids], strict=False)]
    assert any(expected)
    assert [id_ in continuing for id_ in encoding.ids] == expected


def test_a_tokenizer_that_drops_spaces_serves_only_to_mask_tokens():
    tokenizer = Ours(trained(models.BPE, trainers.BpeTrainer, pre_tokenizers.Whitespace()).to_str())
    check_words(Masking(), tokenizer)
    with pytest.raises(UserError, match="needs to know which tokens form a word"):
        check_words(Masking(unit="span"), tokenizer)
