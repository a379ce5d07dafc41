import json
import pickle

import pytest
import tokenizers
from tokenizers import models, pre_tokenizers

from paribus.data.io.errors import DataError
from paribus.data.tokenizer.tokenizer import Tokenizer, has_tokenizer
from paribus.data.tokenizer.wordpiece import SPECIAL_TOKENS, train_wordpiece
from tests.support.corpus import write_vocab

TEXT = "Héllo, World! 北京 naïve tiếng Việt " + "x" * 120


@pytest.fixture(scope="module")
def bert():
    return Tokenizer.load("google-bert/bert-base-uncased")


@pytest.fixture
def cased(tmp_path_factory):
    return Tokenizer.load(write_vocab(tmp_path_factory.mktemp("cased") / "vocab.txt", [*SPECIAL_TOKENS, "World", "!"]))


@pytest.fixture
def trained():
    return Tokenizer(train_wordpiece([TEXT], 60, lowercase=True, strip_accents=False).to_str())


def test_a_bare_vocab_txt_gives_berts_own_tokenizer(bert):
    bare = Tokenizer.load("google/bert_uncased_L-2_H-128_A-2")
    assert (bare.size, bare.pad, bare.unk, bare.cls, bare.sep, bare.mask) == (30522, 0, 100, 101, 102, 103)
    assert bare.special_ids == {0, 100, 101, 102, 103}
    assert bare.encode(["Héllo, World!", ""]) == [[7592, 1010, 2088, 999], []]
    assert (bare.fingerprint, bare.vocabulary_fingerprint) == (bert.fingerprint, bert.vocabulary_fingerprint)


def test_case_follows_the_config_and_else_the_vocabulary(tmp_path):
    vocab = write_vocab(tmp_path / "vocab.txt", [*SPECIAL_TOKENS, "Paris", "paris"])
    inferred = Tokenizer.load(vocab)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    configured = Tokenizer.load(tmp_path)
    assert (inferred.encode(["Paris"]), configured.encode(["Paris"])) == ([[5]], [[6]])
    assert inferred.fingerprint != configured.fingerprint
    assert inferred.vocabulary_fingerprint == configured.vocabulary_fingerprint


def test_a_vocab_txt_with_accents_keeps_them_however_it_was_saved(tmp_path):
    (tmp_path / "words.txt").write_bytes(" \r\n".join([*SPECIAL_TOKENS, "cafe", "café", "", ""]).encode("utf-8-sig"))
    tokenizer = Tokenizer.load(tmp_path / "words.txt")
    assert (tokenizer.size, tokenizer.pad, tokenizer.encode(["Café"])) == (7, 0, [[6]])


def test_text_cannot_forge_a_special_token(bert):
    for tokenizer in (bert, pickle.loads(pickle.dumps(bert))):
        assert tokenizer.encode(["[MASK]"], specials=True) == [[bert.mask]]
        assert tokenizer.encode(["[MASK] [SEP]"]) == tokenizer.encode(["[ mask ] [ sep ]"])


def test_nor_can_it_when_the_model_itself_knows_the_word():
    backend = tokenizers.Tokenizer(models.WordLevel({"<unk>": 0, "<s>": 1, "<": 2, "s": 3, ">": 4}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = Tokenizer(backend.to_str())
    assert tokenizer.encode(["s <s> other"]) == [[3, 2, 3, 4, 0]]
    assert (tokenizer.cls, tokenizer.sep, tokenizer.mask, tokenizer.pad, tokenizer.size) == (1, 5, 6, 7, 8)


def test_a_files_truncation_padding_and_dropout_are_ignored():
    backend = tokenizers.Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.9))
    backend.enable_truncation(4)
    backend.enable_padding(length=4)
    tokenizer = Tokenizer(backend.to_str())
    assert tokenizer.encode(["a" * 40, "a"]) == [[1] * 20, [0]]
    assert tokenizer.unk is None


@pytest.mark.parametrize("kind", ["bert", "cased", "trained"])
def test_a_saved_tokenizer_is_the_same_here_and_in_transformers(request, tmp_path, kind):
    from transformers import AutoTokenizer

    tokenizer = request.getfixturevalue(kind)
    assert not has_tokenizer(tmp_path)
    tokenizer.save(tmp_path)
    assert Tokenizer.load(tmp_path).fingerprint == tokenizer.fingerprint
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    first, second = tokenizer.encode([TEXT, "World [MASK]"], specials=True)
    encoded = theirs(TEXT, "World [MASK]")
    assert encoded["input_ids"] == [tokenizer.cls, *first, tokenizer.sep, *second, tokenizer.sep]
    assert encoded["token_type_ids"] == [0] * (len(first) + 2) + [1] * (len(second) + 1)
    assert (theirs.mask_token_id, theirs.pad_token_id, len(theirs)) == (tokenizer.mask, tokenizer.pad, tokenizer.size)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("tokenizer.json", '{"a": 1}', "Cannot read"), ("vocab.txt", "some prose", "UNK"), ("x.json", None, "not exist")],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message) as error:
        Tokenizer.load(str(tmp_path / name))
    assert name in str(error.value)
