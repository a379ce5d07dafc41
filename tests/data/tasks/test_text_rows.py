import gzip
import json

import pyarrow.parquet
import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.text_rows import read_texts

TEXTS = ['She said, "no"', "Café; au lait", "text"]
RECORDS = [{"id": index, "Text": text} for index, text in enumerate(TEXTS)]
CSV = 'id,Text\n0,"She said, ""no"""\n1,Café; au lait\n2,text\n'
FORMS = {
    "a.txt": "\n".join(TEXTS).encode(),
    "windows.txt": ("\r\n".join(TEXTS) + "\r\n").encode("utf-16"),
    "a.txt.gz": gzip.compress("\n".join(TEXTS).encode()),
    "a.csv": CSV.encode("utf-8-sig"),
    "titled.CSV.gz": gzip.compress(f"My texts\n\n{CSV},\n".encode()),
    "no-suffix": CSV.encode(),
    "sheet.txt": "".join(f"{index}\t{text}\n" for index, text in [("id", "sentence"), *enumerate(TEXTS)]).encode(),
    "records.txt": "\n".join(map(json.dumps, RECORDS)).encode(),
    "a.json": json.dumps(RECORDS, indent=1).encode(),
}


@pytest.mark.parametrize("name", [*FORMS, "a.parquet"])
def test_every_form_gives_the_same_texts(name, tmp_path):
    if name in FORMS:
        (tmp_path / name).write_bytes(FORMS[name])
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / name)
    assert read_texts(tmp_path / name) == [(text,) for text in TEXTS]


def test_every_line_of_plain_text_keeps_its_row(tmp_path):
    (path := tmp_path / "a.txt").write_text("\ntext\n\na\u2028b\x0cc\n", encoding="utf-8")
    said = []
    assert read_texts(path, say=said.append) == [("",), ("text",), ("",), ("a\u2028b\x0cc",)]
    assert said == [f"{path}: empty lines, each of which gets a result too: 2."]


def test_an_empty_cell_keeps_its_row_and_an_empty_row_is_reported(tmp_path):
    (path := tmp_path / "a.csv").write_text('b,a\n1,\n,\n2,"x\n\ny"\n\n')
    said = []
    assert read_texts(path, [["first", "a"], ["b"]], said.append) == [("", "1"), ("x\n\ny", "2")]
    assert said[-1].endswith("every cell is empty get no result: 1.")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,one\n2,two,three\n", r"a\.csv, line 3: expected 2 columns"),
        ("a.csv", "id,body\n1,one\n", "no column `text` or `sentence`. The columns are: id, body"),
        ("a.csv", "id,text\n", "no rows below its header"),
        ("a.jsonl", '{"text": "one"}\n{"body": "two"}\n', "line 2: there is no column `text`"),
        ("a.txt", "id\tbody\n1\tone\n", "no column `text`"),
        ("a.txt", "\n\n", "holds no text"),
        ("a.txt", None, "does not exist"),
    ],
)
def test_mistakes_are_named(name, content, message, tmp_path):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        read_texts(tmp_path / name)


def test_a_named_column_makes_a_table_and_a_quoted_empty_cell_is_empty(tmp_path):
    (path := tmp_path / "a.txt").write_text('review\nGood\n""\nBad\n')
    assert read_texts(path, [["review"]]) == [("Good",), ("",), ("Bad",)]
    with pytest.raises(DataError, match="no column `body`"):
        read_texts(path, [["body"]])
