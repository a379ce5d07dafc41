import gzip
from collections import Counter, defaultdict
from itertools import chain

import numpy as np
import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks import labels
from paribus.data.tasks.catalog import find_task
from paribus.data.tasks.conll import is_conll, read_conll
from paribus.data.tasks.examples import read_examples
from paribus.data.tasks.layouts import MissingSplitError
from paribus.data.tasks.spans import spans_in
from paribus.engine.finetune.chosen_tasks import tasks_and_folder
from paribus.engine.finetune.scores import score

PLAIN = '#\tO\n#Ada\tB-person\n_\tI-person\n\n"\tO\né\tB-place\n'
SENTENCES, LABELS = [("#", "#Ada", "_"), ('"', "é")], ["O", "B-person", "I-person", "O", "B-place"]
CONLLU = "".join(
    f"{line}\n" if line.startswith("#") or not line else "\t".join([*line.split("|"), *"_____"]) + "\n"
    for line in [
        *("# text = can't #", "1-2|can't|_|_|_", "1|ca|can|AUX|MD", "2|n't|not|PART|RB", "3|#|#|SYM|NN", ""),
        *("#sent_id = 2", "1|_|_|PUNCT|NFP", "1.1|is|be|AUX|VBZ", "2|100 000|_|NUM|CD"),
    ]
)


def written(folder, content, name="words.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def task_on(folder, train=PLAIN, dev=PLAIN, keys="metric: span_f1", **files):
    files |= {"train": train, "dev": dev}
    lines = [f"{split}: {written(folder, content, f'{split}.txt').name}" for split, content in files.items()]
    return find_task(str(written(folder, "\n".join(["level: word", *lines, keys]), "own.yaml")))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\t", " "),
        PLAIN.replace("\t", "   ").replace("\n", " \n"),
        PLAIN.replace("\t", " \t\t"),
        PLAIN.replace("\n\n", "\n\t\n\n") + "\n\n",
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(PLAIN.encode(), mtime=0),
        "-DOCSTART- -X- -X- O\n\n" + PLAIN.replace("\t", " NN I-NP ").replace("\n\n", "\n-DOCSTART- O\n"),
        "# title\n" + PLAIN.replace("\n\n", "\n\n# id 2 domain=en\n"),
        "# id = 1\n" + PLAIN.replace("\t", " _ _ "),
        "Token\tNER_tag\n" + PLAIN,
        PLAIN.replace('"', '""""').replace("O", '"O"'),
    ],
    ids=range(12),
)
def test_every_form_gives_the_same_words(content, tmp_path):
    words = read_conll(path := written(tmp_path, content))
    assert (words.sentences, words.labels, is_conll(path)) == (SENTENCES, LABELS, True)


@pytest.mark.parametrize("content", [CONLLU, CONLLU.replace("\n\n", "\n"), CONLLU.replace("\n", "\n\n")], ids=range(3))
def test_conllu_has_comments_and_lines_that_are_not_words(content, tmp_path):
    words = read_conll(path := written(tmp_path, content))
    assert words.sentences == [("ca", "n't", "#"), ("_", "100 000")]
    assert words.labels == read_conll(path, "2", "4").labels == ["AUX", "PART", "SYM", "PUNCT", "NUM"]
    assert read_conll(path, "3", "xpos").labels == ["MD", "RB", "NN", "NFP", "CD"]


def test_a_word_may_be_blank(tmp_path):
    assert read_conll(written(tmp_path, "a\tO\n \tX\nb\tO\n")).sentences == [("a", "", "b")]


@pytest.mark.parametrize("content", ["One text.\nAnother one.\n", "Hello there\n\nGood bye\n\n", "a b c\nd e\n\nf\n"])
def test_lines_of_text_are_not_taken_for_conll_but_by_their_name(content, tmp_path):
    assert [is_conll(written(tmp_path, content, name)) for name in ("a.txt", "a.CONLL.gz")] == [False, True]


@pytest.mark.parametrize(
    ("content", "doubt"),
    [("a\tO\n" * 1001, "one sentence"), ("a\tO\n\n" * 3, "one word"), ("O\ta\nO\tb\n", "more different labels")],
    ids="abc",
)
def test_lost_or_doubled_empty_lines_and_swapped_columns_are_reported(content, doubt, tmp_path):
    (note,) = read_conll(written(tmp_path, content)).notes
    assert doubt in note


def test_labels_are_found_in_train_and_dev_and_test_needs_none(tmp_path):
    task = task_on(tmp_path, dev="a\tB-Place\n", test="a\nb\n\nc\n", keys="Metric: Span-F1")
    assert (task.labels, task.metric) == (("B-Place", "B-person", "B-place", "I-person", "O"), "span_f1")
    train, test = (read_examples(task, tmp_path, split) for split in ("train", "test"))
    assert (train.labels.tolist(), test.texts, test.labels) == ([4, 1, 3, 4, 2], [("a", "b"), ("c",)], None)
    assert (train.take([1]).texts, train.take([1]).labels.tolist()) == (SENTENCES[1:], [4, 2])
    assert task_on(tmp_path, keys="metric: accuracy\nlabels: [Z, O]").labels == ("Z", "O")
    (tmp_path / "dev.txt").unlink()
    with pytest.raises(MissingSplitError):
        read_examples(find_task(str(tmp_path / "own.yaml")), tmp_path, "dev")


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (PLAIN + "New York B-place\n", "", "train.txt, line 7: .* has 3 columns, and most lines have 2"),
        (PLAIN + "York\t\n", "", "line 7: the label is empty"),
        (PLAIN + "York\tb-place\n", "", "line 7: the label 'b-place' is not O or like B-person"),
        (PLAIN, "labels: [O, B-person, I-person]", "line 6: the label 'B-place' is not one of O, B-person"),
        (PLAIN.replace("\t", ","), "", "has 1 column.*both the word and its label"),
        (PLAIN, "label: 3", "has 2 columns, and so no column 3"),
        (PLAIN, "label: UPOS", "CoNLL-U's ten columns"),
        (CONLLU.replace("1-2", "2-Jan"), "", "line 2: the id is '2-Jan'"),
        ("\n\n", "", "holds no words"),
        ("a\tO\n", "", "has 1 label, such as 'O'"),
        (PLAIN + "a\tB-x\n", "", "has 5 labels.*takes 2 to 4"),
        (PLAIN, "label: 0", "line 5 is not valid: it should be a column's number from 1"),
        (PLAIN, "labels: [O, O]", "line 5: each label"),
        (PLAIN, "labels: [O, person]", "line 5: span_f1 needs"),
        (PLAIN, "range: [0, 1]", "'range' .* is not a known key"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_fault_is_named_with_its_place(content, keys, message, tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MOST_WORD_LABELS", 4)
    with pytest.raises(DataError, match=message):
        read_examples(task_on(tmp_path, content, content, f"metric: span_f1\n{keys}"), tmp_path, "train")


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("train: a.conllu.gz\ndev: b\nmetric: accuracy", "line 1: .*Add the line `level: word`"),
        ("level: token\ntrain: a\ndev: b\nmetric: accuracy", "line 1 is not valid: .*'sentence' or 'word'"),
        ("level: word\ntrain: a\ndev: b\nmetric: f1", "line 4 is not valid: it should be accuracy or span_f1"),
        ("train: a\ndev: b\ntext: c\nlabel: d\nmetric: span_f1", "line 5: span_f1 is for labels on words"),
    ],
    ids=range(4),
)
def test_the_level_must_suit_the_rest(description, message, tmp_path):
    with pytest.raises(DataError, match=message):
        find_task(str(written(tmp_path, description, "own.yaml")))


@pytest.mark.parametrize(("content", "metric"), [(PLAIN, "span_f1"), (CONLLU, "accuracy")], ids=range(2))
def test_conll_given_as_a_task_shows_a_file_to_write(content, metric, tmp_path):
    with pytest.raises(DataError, match=f"train: a.conll\ndev: dev-a.conll\nlevel: word\nmetric: {metric}$"):
        tasks_and_folder([str(written(tmp_path, content, "a.conll"))], None)


def counts(words):
    hashes = sum(word.startswith("#") for word in chain(*words.sentences))
    return len(words.sentences), len(words.labels), hashes


def test_the_english_web_treebank(real_data):
    names = "train.conllu.gz", "dev.conllu", "test.conllu"
    train, dev, test = splits = [read_conll(real_data / "ud-ewt" / f"en_ewt-ud-{name}") for name in names]
    assert list(map(counts, splits)) == [(12_544, 204_577, 40), (2_001, 25_147, 5), (2_077, 25_094, 8)]
    assert (len(train.first_lines), list(chain(*train.sentences)).count("_")) == (17, 5)
    seen, tags = defaultdict(Counter), list(train.first_lines)
    for word, tag in zip(chain(*train.sentences), train.labels, strict=True):
        seen[word][tag] += 1

    def accuracy(split, seen):
        chosen = [seen[word].most_common(1)[0][0] if word in seen else "NOUN" for word in chain(*split.sentences)]
        found, true = (list(map(tags.index, each)) for each in (chosen, split.labels))
        return round(score("accuracy", np.eye(17)[found], np.array(true)), 2)

    assert [accuracy(dev, seen), accuracy(test, seen), accuracy(dev, {})] == [86.13, 86.20, 16.74]


def test_wnut_and_one_entrants_published_score(real_data):
    names = "wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated", "uh_ritual.test.predictions"
    *splits, entrant = files = [read_conll(real_data / "wnut17" / name) for name in names]
    assert list(map(counts, splits)) == [(3_394, 62_730, 828), (1_009, 15_733, 22), (1_287, 23_394, 247)]

    def entities(words):
        left = iter(words.labels)
        return sum(len(spans_in([next(left) for _ in sentence])) for sentence in words.sentences)

    assert list(map(entities, files)) == [1_975, 836, 1_079, 617]
    tags, sizes = list(splits[0].first_lines), list(map(len, entrant.sentences))
    found, true = (np.array(list(map(tags.index, each.labels))) for each in (entrant, splits[2]))
    assert score("span_f1", np.eye(13)[found], true, tags, sizes) == pytest.approx(200 * 355 / (617 + 1_079))  # 41.86


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id\ttext\n1\ta\n2\tb\n\n3\tc\n", False),
        ('{"text":"a"}\n{"text":"b"}\n\n{"text":"c"}\n', False),
        (f"text\ttag\n{PLAIN}", True),
    ],
)
def test_a_table_of_texts_with_an_empty_row_is_not_conll(content, expected, tmp_path):
    assert is_conll(written(tmp_path, content)) == expected


def test_a_header_is_found_over_the_words_and_a_title_or_ids_are_doubted(tmp_path):
    words = "1 a O\n2 b B-x\n3 c O\n\n" * 40
    assert read_conll(written(tmp_path, f"id Token BIO\n{words}"), "2").sentences == [("a", "b", "c")] * 40
    assert "only line 1 has the label 'data'" in read_conll(written(tmp_path, f"My own data\n{words}"), "2").notes[0]
    assert "the words are 1, 2, 3" in read_conll(written(tmp_path, words)).notes[0]
