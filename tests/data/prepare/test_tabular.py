import csv
import io
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.corpus.manifest import LOST_RECORDS, RECORDS
from paribus.data.io.errors import DataError
from paribus.data.prepare.overrides import Reading
from paribus.data.prepare.readers import detect

TEXTS = ['"Open, and so on.', "Semi; colon.", 'It closes here"']


def saved(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def source(content, field=None, name="file"):
        path = tmp_path_factory.mktemp("table") / name
        path.write_text(content, encoding="utf-8", newline="")
        return detect(path, reading=Reading(text_field=field))

    return source


ROWS = [("id", "Text"), *enumerate(TEXTS)]
TSV = "".join(f"{number}\t{text}\n" for number, text in ROWS)
TABLES = {
    "csv": (saved(ROWS), None),
    "semicolons under a title": ("My export;\n\n" + saved(ROWS, delimiter=";"), None),
    "empty rows": (saved(ROWS).replace("\r\n", "\n,\n\n"), None),
    "tsv": (TSV, None),
    "tsv with quoting": (saved(ROWS, delimiter="\t"), None),
    "one column": (saved([["text"], *zip(TEXTS)]), None),
    "one column in capitals": (saved([["TEXT"], *zip(TEXTS)]), None),
    "one column under a title": (saved([["My corpus"], ["text"], *zip(TEXTS)]), None),
    "one column with semicolons": (saved([["Text"], *zip(TEXTS)], delimiter=";"), None),
    "one column of another name": (saved([["My corpus"], ["content"], *zip(TEXTS)]), "content"),
    "one column with no header": (saved(zip(TEXTS)), "1", "file.csv"),
    "another name": (TSV.replace("Text", "#1 String"), "#1 string"),
    "no header": (TSV.partition("\n")[2], "2"),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_text_column_is_read(source, name):
    assert list(source(*TABLES[name]).rows(Counter())) == TEXTS


@given(
    st.lists(st.text(' ab",;|\t\né', max_size=8).map("x{}y".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.permutations(["text", "id", "url"]),
)
def test_any_text_survives_a_csv_writer(source, texts, delimiter, header):
    rows = [[text if name == "text" else "1" for name in header] for text in texts]
    assert list(source(saved([header, *rows], delimiter=delimiter)).rows(Counter())) == texts


@pytest.mark.parametrize(("header", "name"), [("text", "file"), ("Text", "file.CSV"), ("Title\ntext", "file.tsv")])
@pytest.mark.parametrize("last", ["No.", '"No," he said.'])
def test_one_column_takes_whole_lines(source, header, name, last):
    texts = ["Yes.", "Well, yes.", "So; so,", "Maybe.", last]
    assert list(source("\n".join([header, *texts]), name=name).rows(Counter())) == texts


@pytest.mark.parametrize(("texts", "name"), [(TEXTS * 2, "file"), (["Yes.", "No."], "file.csv")])
def test_one_column_of_another_name_is_refused(source, texts, name):
    with pytest.raises(DataError, match="no column `text`: it starts with 'content'"):
        source(saved([["content"], *zip(texts)]), name=name)


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_first_cell_may_outlast_the_lines_that_are_looked_at(source, delimiter):
    text = "\n".join(["A line."] * 3000)
    assert list(source(saved([("text", "id"), (text, 1)], delimiter=delimiter)).rows(Counter())) == [text]


def test_a_header_alone_has_no_rows(source):
    assert list(source("id,text\n").rows(Counter())) == []


def test_what_is_not_a_row_is_counted(source):
    notes = Counter()
    assert list(source(f"Title\n{TSV}{TSV}broken\n").rows(notes)) == TEXTS * 2
    assert (notes.pop(RECORDS), notes.pop(LOST_RECORDS)) == (7, 1)
    assert list(notes.values()) == [1, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentence\tlabel\nGood.\t1\n", "no column `text`: it starts with 'sentence', 'label'"),
        ("gj04\t1\t\tGood.\ngj04\t0\t*\tBad.", "starts with 'gj04', '1'"),
        ('Reviews\n\ntitle;body\nFine;"Good; very."\nPoor;Bad.', "starts with 'title', 'body'"),
        ("Good film.,1\nBad film.,0\n", "by number if it has no header"),
        ("sentence, label\nGood film., 1\n", "--text-field"),
        ("id,text\n1,Well, yes.\n2,No, no.\n", "most rows do not have its 2 cells"),
        ('id,text\n1,Yes.\n2,No.\n3,"Open.\n', "line 4: a quote opens"),
        ('text\n"Well, yes."\n"Open.\n', "line 3: a quote opens"),
    ],
)
def test_a_table_is_never_read_as_prose(source, content, message):
    with pytest.raises(DataError, match=message):
        source(content)


@pytest.mark.parametrize(
    "content",
    [
        "Hello, world\nGoodbye, world\n",
        "Sound, text, and image\nThey are three media.\n",
        "Text\nIt is a heading.\n",
        'Text\n"Well, yes."\nHe left, and she said "no".\n',
        'Prologue\n"Well, yes."\n"No, no."\n"Yes, yes."\nHe left, alone.\n',
        "Some words\ntext\nimage\n",
        "On May 2, 2018, he came.\nOn June 10, 2019, he left.\n",
        "\tAn indented paragraph.\n\tAnd another.\n",
        "床前明月光,疑是地上霜。\n举头望明月,低头思故乡。\n",
    ],
)
def test_prose_is_not_taken_for_a_table(source, content):
    assert list(source(content).rows(Counter())) == content.splitlines()


def test_glues_own_files_are_known_for_tables(real_data):
    paths = sorted(real_data.glob("glue*/**/*.[tc]sv"))
    assert paths
    for path in paths:
        with pytest.raises(DataError, match="is a table"):
            detect(path)


def test_documents_of_several_lines_are_nothing_to_report(source):
    notes = Counter()
    assert list(source('id,text\n1,"One.\nTwo."\n2,"Three.\nFour."\n').rows(notes)) == ["One.\nTwo.", "Three.\nFour."]
    assert notes == {RECORDS: 2}
