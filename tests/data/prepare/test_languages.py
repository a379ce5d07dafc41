import json
import unicodedata

import pytest

from paribus.data.io.errors import DataError
from paribus.data.prepare.preparation import prepare
from tests.data.support import stored

TEXTS = {
    "hi": ["भारत एक विशाल देश है।", "यहाँ कई भाषाएँ बोली जाती हैं।", "बच्चे किताबें पढ़ते हैं।"],
    "vi": ["Tiếng Việt có sáu thanh điệu.", "Má tôi mua mạ ở chợ.", "Đường phố rất đông."],
    "ja": ["今日は天気がいいです。", "学校でべんきょうします。", "がっこうはたのしい。"],
    "th": ["วันนี้อากาศดีมากฉันจะไปโรงเรียนกับเพื่อนแล้วกลับบ้านตอนเย็น" * 3],  # no stops, and longer than BERT's longest word
}


@pytest.fixture
def trained(tmp_path_factory):
    def trained(text, **options):
        folder = tmp_path_factory.mktemp("language")
        (folder / "text").write_text(json.dumps({"text": text}))
        return prepare([folder / "text"], folder / "corpus", train_vocab=150, **options)

    return trained


def spelled(corpus):
    return corpus.tokenizer.decode(stored(corpus)[0]).replace(" ", "")


@pytest.mark.parametrize("language", TEXTS)
def test_sentences_are_found_and_every_mark_is_kept(trained, language):
    text = ("" if language == "ja" else " ").join(TEXTS[language])
    corpus = trained(text, language=language)
    report = corpus.manifest.inputs[0]
    assert (report.sentences, report.unknown_tokens) == (len(TEXTS[language]), 0)
    assert spelled(corpus) == unicodedata.normalize("NFC", text).lower().replace(" ", "")
    assert trained(unicodedata.normalize("NFD", text), language=language).fingerprint == corpus.fingerprint


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"lowercase": False}, "Mátôi"),
        ({"strip_accents": True}, "matoi"),
        ({"lowercase": False, "strip_accents": True}, "Matoi"),
    ],
)
def test_case_and_accents_are_chosen_apart(trained, options, expected):
    assert spelled(trained("Má tôi", **options)) == expected


@pytest.mark.parametrize(("language", "sentences"), [("en", 4), ("de", 2), ("DE", 2), ("de_AT", 2)])
def test_the_language_chooses_the_rules(trained, language, sentences):
    assert trained("Am 3. Mai kam er bzw. sie. Gut.", language=language).manifest.inputs[0].sentences == sentences


def test_a_name_is_not_taken_for_a_code(trained):
    with pytest.raises(DataError, match="--language is 'German'"):
        trained("Gut.", language="German")
