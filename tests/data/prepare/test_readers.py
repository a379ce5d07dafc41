import gzip
import json
import pickle
import textwrap
from collections import Counter
from itertools import chain

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.corpus.manifest import LOST_RECORDS, RECORDS
from paribus.data.io.errors import DataError
from paribus.data.prepare.forms import Context
from paribus.data.prepare.input_files import list_inputs
from paribus.data.prepare.overrides import Overrides
from paribus.data.prepare.readers import detect, find_sources
from tests.support.corpus import json_lines, make_documents

DOCUMENTS = make_documents(40)
SENTENCES = list(chain(*DOCUMENTS))
WIKITEXT = (
    " \n = One = \n \n It is 3 @.@ 5 m . Well @-@ known . \n \n = = Part = = \n \n"
    " A \n = B = \n C \n \n = Two = \n \n Hi . \n"
)
ARTICLES = [["One", "It is 3.5 m .", "Well-known .", "Part", "A", "B", "C"], ["Two", "Hi ."]]


def read(path, notes=None):
    context = Context("en", Counter() if notes is None else notes)
    return [sentences for document in detect(path).documents(context) if (sentences := list(document))]


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "no-extension"
        if isinstance(content, dict):
            pyarrow.parquet.write_table(pyarrow.table(content), path, row_group_size=7)
        else:
            path.write_text(content, encoding="utf-8")
        return path

    return write


SAME_DOCUMENTS = {
    "sentence lines": "\n\n".join(map("\n".join, DOCUMENTS)),
    "loosely spaced": "\n\n" + "\n \n\n".join(map(" \n".join, DOCUMENTS)) + "\n\n",
    "a document a line": "\n".join(map(" ".join, DOCUMENTS)),
    "wikiextractor": "".join(f'<doc id="1" title="A &amp; B">\nA & B\n\n{" ".join(d)}\n\n</doc>\n' for d in DOCUMENTS),
    "wikiextractor --json": "\n".join(
        json.dumps({"url": "", "title": "T", "text": "T\n\n" + " ".join(d)}) for d in DOCUMENTS
    ),
    "separator lines": "".join("\n\n".join(d) + "\n<|endoftext|>\n\n" for d in DOCUMENTS),
    "separators in and between lines": "</s>\n" + " </s> ".join(map(" ".join, DOCUMENTS)),
    "wrapped, with separator lines": "\n <eod> \n".join(textwrap.fill(" ".join(d), 70) for d in DOCUMENTS),
    "separator records": {"text": [row for d in DOCUMENTS for row in [*d, "<|endoftext|>"]]},
    "json lines": json_lines(DOCUMENTS),
    "an array with a record a line": "[\n" + json_lines(DOCUMENTS).replace("\n", ",\n") + "]",
    "brackets on the records' lines": "[" + json_lines(DOCUMENTS).strip().replace("\n", ",\n") + "]",
    "commas first": "[ " + json_lines(DOCUMENTS).strip().replace("\n", "\n, ") + "\n]",
    "other case": "\n\n".join(json.dumps({"Text": " ".join(d)}) for d in DOCUMENTS),
    "csv": "id,text\n" + "\n".join(f"1,{' '.join(d)}" for d in DOCUMENTS),
    "parquet": {"text": [None, *map(" ".join, DOCUMENTS)]},
    "parquet with bytes": {"text": [" ".join(d).encode() for d in DOCUMENTS]},
}


@pytest.mark.parametrize("form", SAME_DOCUMENTS)
def test_every_form_gives_the_same_documents(file, form):
    path = file(SAME_DOCUMENTS[form])
    assert read(path) == DOCUMENTS
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert read(path) == DOCUMENTS


def write_arrow(path, columns, new=pyarrow.ipc.new_stream, rows=7):
    table = pyarrow.table(columns)
    with new(str(path), table.schema) as writer:
        writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("new", [pyarrow.ipc.new_stream, pyarrow.ipc.new_file], ids=["stream", "Feather"])
@pytest.mark.parametrize("rows", [7, 1000])
def test_arrow_is_read_to_its_end_or_refused(tmp_path, new, rows):
    path = write_arrow(tmp_path / "data", {"id": range(320), "text": list(map(" ".join, DOCUMENTS * 8))}, new, rows)
    content = path.read_bytes()
    assert (detect(path).form_name, read(path)) == ("Arrow, document rows", DOCUMENTS * 8)
    path.write_bytes(gzip.compress(content, 1))
    assert read(path) == DOCUMENTS * 8
    path.write_bytes(content[:-100])
    with pytest.raises(DataError, match=r"as Arrow: .* copied whole"):
        read(path)


def test_a_folder_that_datasets_saved_gives_its_rows_once(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    for name in ("state.json", "dataset_info.json"):
        (tmp_path / "train" / name).write_text('{\n  "_split": null\n}')
    for name in ("cache-0a1b2c3d4e5f6a7b.arrow", "data-00000-of-00001.arrow"):
        write_arrow(tmp_path / "train" / name, {"text": list(map(" ".join, DOCUMENTS))})
    (folder,) = list_inputs([tmp_path], tmp_path / "out")
    assert list(map(read, folder.files)) == [DOCUMENTS]


WORD = st.text("abcéßœ", min_size=4, max_size=7)
SENTENCE = st.lists(WORD, min_size=2, max_size=5).map(lambda words: f"The {' '.join(words)}.")
WRITERS = [
    lambda documents: "\n\n".join(map("\n".join, documents)),
    lambda documents: "".join(f'<doc title="T">\nT\n\n{" ".join(d)}\n</doc>\n' for d in documents),
    lambda documents: "\n".join(json.dumps({"text": " ".join(d)}, ensure_ascii=False) for d in documents),
    lambda documents: "Export\nid;text\n" + "".join('1;"{}"\n'.format("\n".join(d)) for d in documents),
]


@given(
    st.lists(st.lists(SENTENCE, min_size=1, max_size=4), min_size=2, max_size=4),
    st.sampled_from(WRITERS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_documents_come_back_however_they_were_saved(tmp_path_factory, documents, write, encoding, newline):
    path = tmp_path_factory.mktemp("saved") / "file"
    path.write_text(write(documents), encoding=encoding, newline=newline)
    assert read(path) == documents


@given(st.lists(st.sampled_from([*'{}[]":,;\t\n =a.\0é', "text", "<doc>", '{"text": "a"}', "PAR1\x15"])).map("".join))
def test_any_file_is_read_or_refused_with_its_name(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("any") / "file"
    path.write_text(content, encoding="utf-8")
    try:
        outcome = all(map(str.strip, chain(*read(path)))) if content.strip() else detect(path) is None
    except DataError as error:
        outcome = str(path) in str(error)
    assert outcome


def test_a_record_is_read_unless_it_is_too_deep_to_parse(file):
    lines = [f'{{"text": "Level {n}.", "tree": {"[" * n}{"]" * n}}}' for n in (500, 500_000)]
    notes = Counter()
    assert read(file("\n".join(lines)), notes) == [["Level 500."]]
    assert notes == {"skipped lines that are not JSON objects": 1, RECORDS: 2, LOST_RECORDS: 1}


def test_a_title_above_a_single_record_is_skipped(file):
    assert read(file('Export\nOf today\n{"text": "Hello."}')) == [["Hello."]]


@pytest.mark.parametrize(
    "content",
    ["\n".join(SENTENCES), "\n".join(json.dumps({"text": s}) for s in SENTENCES), {"text": SENTENCES}],
    ids=["text", "json", "parquet"],
)
def test_sentences_with_no_boundaries_are_grouped(file, content):
    assert read(file(content)) == [SENTENCES[start : start + 100] for start in range(0, len(SENTENCES), 100)]


@pytest.mark.parametrize("title", ["Title\n\n", "\n\nTitle\n\n\nAuthor\nDate\n \n"])
@pytest.mark.parametrize("rows", [SENTENCES, list(map(" ".join, DOCUMENTS))], ids=["sentences", "documents"])
def test_empty_lines_under_a_title_change_nothing(file, title, rows):
    assert read(file(title + "\n".join(rows))) == read(file("\n".join([*title.split(), *rows])))


def test_a_short_first_document_is_not_a_title_if_others_are_set_apart(file):
    documents = [SENTENCES[:1], SENTENCES[1:50], SENTENCES[50:]]
    assert read(file("\n\n".join(map("\n".join, documents)))) == documents


def test_text_may_mention_a_separator(file):
    assert read(file("It ends in <|endoftext|> here.\n\nIt does.")) == [
        ["It ends in <|endoftext|> here."],
        ["It does."],
    ]


def test_short_records_with_other_fields_stay_apart(file):
    assert read(file({"id": range(len(SENTENCES)), "text": SENTENCES})) == [[sentence] for sentence in SENTENCES]


@pytest.mark.parametrize("content", [WIKITEXT, {"text": WIKITEXT.splitlines(keepends=True)}], ids=["text", "parquet"])
def test_wikitext_is_cut_at_titles_only(file, content):
    assert read(file(content)) == ARTICLES


@pytest.mark.parametrize("as_parquet", [False, True])
@pytest.mark.parametrize(("end", "articles"), [(None, 2), (WIKITEXT.index(" A \n"), 1)], ids=["title", "section only"])
def test_wikitext_may_start_in_mid_article(file, as_parquet, end, articles):
    text = WIKITEXT[WIKITEXT.index(" It is") : end]
    documents = read(file({"text": text.splitlines(keepends=True)} if as_parquet else text))
    assert (len(documents), documents[0][:3]) == (articles, ARTICLES[0][1:4])


def test_a_heading_in_other_text_does_not_make_it_wikitext(file):
    assert read(file("One.\n\n= Two =\n\nThree.")) == [["One."], ["= Two ="], ["Three."]]


@pytest.mark.parametrize("licence", [False, True])
def test_a_book_is_one_document_unwrapped(file, licence):
    text = "\n\n".join(textwrap.fill(" ".join(paragraph), 70) for paragraph in DOCUMENTS)
    if licence:
        text = f"Terms\n*** START OF THE PROJECT GUTENBERG EBOOK\n{text}\n*** END OF THE PROJECT GUTENBERG EBOOK\nTerms"
    assert read(file(text)) == [SENTENCES]


def test_bad_records_are_counted(file):
    lines = [*['{"text": "Good."}'] * 3, '{"text": "cut', "[" * 100_000, '{"text": 0}', r'{"text": "a\ud800"}']
    notes = Counter()
    assert read(file("\n".join(lines)), notes) == [["Good."]] * 3 + [["a\ufffd"]]
    assert (notes.pop(RECORDS), notes.pop(LOST_RECORDS)) == (7, 3)
    assert notes == {"skipped lines that are not JSON objects": 2, "skipped records with no string in `text`": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": 1, "body": "Hello."}', "its fields: id, body"),
        ({"sentence": ["Hello."]}, "its fields: sentence"),
        ({"text": [["Hello."]]}, "strings"),
        ({"text": [1, 2]}, "strings"),
        ('[{"text": "Hello."}, {"text": "You."}]', "one JSON value"),
        ('{"text": "Cut sho', "JSON that is broken"),
        pytest.param('{"text": "a", "b": ' + "[" * 100_000, "nested too deeply", id="deep"),
        ("<mediawiki>", "XML"),
        ("{\\rtf1\\ansi\n\\f0 Hello there.\\\n}", "is RTF"),
        ("%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n", "is a PDF"),
        (pickle.dumps(["One text.", "Another."], 0).decode(), "is a pickle"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_other_files_are_refused_with_the_reason(file, content, message):
    with pytest.raises(DataError, match=message):
        detect(file(content))


def test_a_folder_is_read_in_order_once_and_what_is_left_out_is_counted(tmp_path):
    for name in ("b/2", "b/1", "a", "README.md", ".DS_Store", "out/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Hello.")
    (tmp_path / "cover.png").write_bytes(bytes(100))
    (tmp_path / "empty").touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    inputs = list_inputs([tmp_path, tmp_path / "a"], tmp_path / "out")
    files, again = (find_sources(each, Overrides.parse().readings(each.files), "en") for each in inputs)
    assert [source.path for source in files] == [tmp_path / name for name in ("a", "b/1", "b/2")]
    assert not again
    assert [sorted(each.report.notes.values()) for each in inputs] == [[1, 1, 2], [1]]


@pytest.mark.parametrize(
    ("name", "form", "documents"),
    [
        ("bert-sentence-per-line/sample_text.txt", "sentence lines", 3),
        ("bert-sentence-per-line/wikipedia-converted.txt", "sentence lines", 35),
        ("gutenberg/11-0.txt", "gutenberg", 1),
        ("wikiextractor-json/AA/wiki_00", "JSON Lines, document rows", 35),
        ("wikitext-2-raw/wiki.test.raw", "wikitext", 60),
        ("wikitext-2-raw/wiki.valid.raw", "wikitext", 60),
    ],
)
def test_real_corpora(real_data, name, form, documents):
    path = real_data / "corpus" / name
    assert (detect(path).form_name, len(read(path))) == (form, documents)


def test_real_books_are_recognised_without_their_licence(real_data, file):
    for path in (real_data / "corpus/gutenberg").iterdir():
        body = path.read_text(encoding="utf-8").split("*** START OF")[1].split("*** END OF")[0].partition("\n")[2]
        assert read(file(body)) == read(path)
