import bz2
import csv
import gzip
import io
import json
import lzma
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE
from paribus.data.tasks.examples import Examples, read_examples
from tests.support.tasks import write_glue

HEADER = ("index", "sentence1", "sentence2", "label")
ROWS = [
    ("0", '"An open quote, café', "n/a", "not_entailment"),
    ("1", "Semi; colon", "", "entailment"),
    ("2", 'It closes here"', '"Whole"', "entailment"),
]
EXPECTED = Examples.of([row[1:3] for row in ROWS], np.array([1, 0, 0], np.int32))
RECORDS = [
    {"sentence1": a, "sentence2": b or None, "label": int(label != "entailment"), "idx": int(index)}
    for index, a, b, label in ROWS
]


def tsv(*rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def saved(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(records, names=None):
    table, stream = pyarrow.Table.from_pylist(records), io.BytesIO()
    features = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(features if names else None), stream)
    return stream.getvalue()


@pytest.fixture
def said():
    return []


@pytest.fixture
def read(tmp_path, said):
    def read(content, task="rte", split="dev", **changes):
        (tmp_path / f"{split}.tsv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_examples(replace(GLUE[task], **changes), tmp_path, split, said.append)

    return read


CLEAN = tsv(HEADER, *ROWS)
FORMS = {
    "original": CLEAN,
    "bom, crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n\t\t\t\n"),
    "title": 'RTE, "dev\t\t\t\n\n' + CLEAN,
    "letter case": tsv(("Index", "Sentence 1", " SENTENCE2", "Label"), *ROWS).replace("not_ent", "Not Ent"),
    "columns reversed": tsv(*(row[::-1] for row in (HEADER, *ROWS))),
    "rows sorted": tsv(HEADER, *ROWS[::-1]),
    "trailing tabs": CLEAN.replace("\n", "\t\n"),
    "concatenated": tsv(HEADER, ROWS[0], HEADER, *ROWS[1:]),
    "csv": saved([HEADER, *ROWS]),
    "semicolons": "sep=;\n" + saved([HEADER, *ROWS], delimiter=";"),
    "tsv with quoting": saved([HEADER, *ROWS], delimiter="\t"),
    "tsv all quoted": saved([HEADER, *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(json_lines(RECORDS).encode()),
    "xz": lzma.compress(parquet(RECORDS)),
    "zstd": pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True),
    "hf csv": saved([("", *RECORDS[0]), *((7, *record.values()) for record in RECORDS)]),
    "json lines": json_lines(RECORDS),
    "json lines under a title": "// RTE, dev\n\n" + json_lines(RECORDS),
    "json, 1.0": json_lines({**record, "label": float(record["label"])} for record in RECORDS),
    "json array": json.dumps(RECORDS, indent=2),
    "parquet": parquet(RECORDS),
    "parquet, other order": parquet(
        [{**record, "label": 1 - record["label"]} for record in RECORDS], ["not_entailment", "entailment"]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(read, form):
    dev, test = read(FORMS[form]), read(FORMS[form], split="test")
    assert (dev.texts, dev.labels.tolist(), dev.labels.dtype) == (EXPECTED.texts, [1, 0, 0], np.int32)
    assert dev.fingerprint == EXPECTED.fingerprint != test.fingerprint
    assert (test.texts, test.labels) == (EXPECTED.texts, None)


TEXT = st.text(' ab",;|\t\n\\é\u2028', max_size=6).map(lambda text: f"x{text}".strip())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_writer(read, texts, delimiter):
    for row in (saved([pair], delimiter=delimiter).strip().split("\n") for pair in texts):
        # Such lines are also sound rows of a TSV without quoting, as GLUE's are, and are read as those.
        assume(delimiter != "\t" or len(row) == 1 or {line.count("\t") for line in row if line} != {1})
    content = saved([("sentence1", "sentence2"), *texts], delimiter=delimiter)
    assert read(content, split="test").texts == texts


@pytest.mark.parametrize("texts", [['"Opens', "plain", 'closes"'], ['"Whole"', "a, b"], ['"a ""b"" c"', 'a 5" disk']])
def test_quotes_in_a_tsv_are_text(read, texts):
    assert read(tsv(("sentence", "label"), *((text, "1") for text in texts)), "sst2").texts == [(t,) for t in texts]


def test_excel_wraps_commas_in_a_tsv(read, said):
    assert read('sentence\tlabel\n"a, b"\t1\nc\t0\n', "sst2").texts == [("a, b",), ("c",)]
    assert "read with CSV quoting" in said[0]


@pytest.mark.parametrize(
    "content",
    [
        "sentence\na, b\nc\n",
        'sentence\n"a, b"\nc\n',
        ',sentence\n0,"a, b"\n1,c\n',
        "Sentence\n\nid;sentence\n0;a, b\n1;c\n",
    ],
)
def test_a_single_column_still_finds_its_delimiter(read, content):
    assert read(content, "sst2", "test").texts == [("a, b",), ("c",)]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,sentence\n7,a\nid,sentence\n8,sentence\n", ["a", "sentence"]),
        ("sentence\na\nsentence\n", ["a", "sentence"]),
    ],
)
def test_a_repeated_header_is_told_from_a_text(read, content, texts):
    assert read(content, "sst2", "test").texts == [(text,) for text in texts]


def test_a_line_break_inside_quotes_is_reported_in_any_column(read, said):
    assert len(read('note,sentence\n"5,a\n6",b\n7,c\n', "sst2", "test")) == 2
    assert "lines 2 to 3 are one row" in said[0]
    assert said[1].endswith("rows with a line break inside quotes: 1.")


@pytest.mark.parametrize("split", ["train", "dev"])
@pytest.mark.parametrize("end", ['a screen of 15",1', 'a screen,1"'], ids=["whole", "broken"])
def test_rows_that_stray_quotes_join_are_named_by_their_lines(read, said, split, end):
    content = f'Title\nsentence,label\n"two\nlines, one text",0\n"great film,1\nbad,0\n\ngood,1\n{end}\nfine,1\n'
    with suppress(DataError):  # a broken row of dev
        read(content, "sst2", split)
    assert re.search(r"lines 5 to 9 are one row, but look like 4\.", said[0])
    assert sum("are one row" in line for line in said) == 1


def test_a_text_of_several_lines_is_not_taken_for_stray_quotes(read, said):
    assert len(read('sentence,label\n"Dear Sir,\nwell, well, well\nand so\non",0\nfine,1\n', "sst2", "dev")) == 2
    assert "one row" not in "".join(said)


def test_names_in_other_scripts(read):
    content = "\N{DEVANAGARI LETTER KA},कि,की\nx,text,ne\N{COMBINING ACUTE ACCENT}\n"
    examples = read(content, text_columns=(("कि",),), label_column=("की",), labels=("ne", "né"))
    assert (examples.texts, examples.labels.tolist()) == ([("text",)], [1])


def test_a_class_written_as_minus_one_is_not_skipped_whole(read):
    with pytest.raises(DataError, match=r"line 3: '-1' stands for no label.* 20 of 40, too many"):
        read("sentence,label\n" + "good,1\nbad,-1\n" * 20, "sst2", "train")


@pytest.mark.parametrize(
    "content",
    [
        "a\t1\t\tGood.\nb\t0\t*\tBad.",
        "CoLA;;;\na;1.0;;Good.\nb;0E+00;*;Bad.\n",
        "sentence,label\nGood.,Acceptable\nBad.,FALSE\n",
    ],
)
def test_cola_with_and_without_a_header(read, content):
    examples = read(content, "cola")
    assert (examples.texts, examples.labels.tolist()) == ([("Good.",), ("Bad.",)], [1, 0])


def test_colas_first_row_is_not_taken_for_a_title_when_it_has_no_label(read):
    with pytest.raises(DataError, match="line 1: the label is empty"):
        read("a\t\t\tGood.\nb\t0\t*\tBad.", "cola")


@pytest.mark.parametrize("delimiter", "\t;")
def test_commas_in_colas_first_sentence_are_not_delimiters(read, delimiter):
    text = "One, two, three, four, five."
    assert read(delimiter.join(["a", "1", "", text]), "cola").texts == [(text,)]


def test_mnli_takes_the_gold_label_and_skips_rows_with_none(read, said):
    rows = [("a", "b", "neutral", gold) for gold in ("contradiction", "-", "entailment")]
    assert read(tsv(("sentence1", "sentence2", "label1", "gold_label"), *rows), "mnli").labels.tolist() == [2, 0]
    assert "line 3: '-' stands for no label. Unlabelled rows: 1 of 3, skipped." in said[0]
    assert "2 examples, where the official MNLI has 9,815" in said[1]


def test_bare_numbers_say_how_they_were_read(read, said):
    assert read("premise,hypothesis,label\na,b,2\n", "mnli").labels.tolist() == [2]
    assert "from 0, as entailment, neutral, contradiction" in said[0]


def scores(*cells):
    return saved([("sentence1", "sentence2", "score"), *(("a", "b", cell) for cell in cells)], delimiter=";")


def test_scores(read):
    exact = read(parquet([{"sentence1": "a", "sentence2": "b", "label": np.float32(x)} for x in (3.8, 5)]), "stsb")
    assert exact.labels.dtype == np.float32
    for cells in [("3.800", "5.000"), ("3,800", "5,000"), ("3,8", "5"), ("38e-1", "+5.")]:
        assert read(scores(*cells), "stsb").fingerprint == exact.fingerprint
    assert read(scores("1,250", "-2,5"), "stsb", score_range=None).labels.tolist() == [1.25, -2.5]


@pytest.mark.parametrize(
    ("cells", "score_range", "message"),
    [
        (["1", "5.1"], (0, 5), "line 3: the score 5.1 is outside"),
        (["1", "1e99"], None, "line 3: the score 1e99 is outside"),
        (["1", "inf"], None, "line 3: the score 'inf' is not a number"),
        (["1", "1,250"], None, "line 3: the score 1,250 may be 1.25 or 1250"),
        (["2,5", "1.250"], None, "line 3: the score 1.250 may be"),
    ],
)
def test_bad_scores(read, cells, score_range, message):
    with pytest.raises(DataError, match=message):
        read(scores(*cells), "stsb", score_range=score_range)


QQP = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n7\t1\t2\tWhy?\tHow?\t1\n"
BROKEN = "9\t3\t4\tOver two\n lines?\tWho?\t0\n"


def test_broken_training_rows_are_counted(read, said):
    assert read(QQP + BROKEN, "qqp", "train").texts == [("Why?", "How?")]
    assert said[0].endswith("train.tsv, line 3: expected 6 columns but found 4. Broken rows: 2 of 3, skipped.")
    with pytest.raises(DataError, match="12 of 13, too many to skip"):
        read(QQP + BROKEN * 6, "qqp", "train")


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_broken_dev_or_test_row_is_an_error(read, split):
    with pytest.raises(DataError, match=rf"{split}\.tsv, line 3: expected 6 columns"):
        read(QQP + BROKEN, "qqp", split)


FAULTS = {
    " is empty": "\n",
    " has no rows": tsv(HEADER),
    " is a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
    ", line 2: there is no column `label`. The columns are: sentence1, sentence2": "Title\nsentence1,sentence2\na,b\n",
    ", line 1: there is no column `sentence1`": '{"text": "a"}\n',
    ", line 1: 2 columns are named `label`": "sentence1,sentence2,label,label\n",
    ", line 4: the label 'maybe' is not one of entailment": 'sentence1,sentence2,label\n"a\nb",c,entailment\na,b,maybe',
    ", line 2: the label '0' .* write their names": tsv(HEADER, ("0", "a", "b", "0")),
    ", line 3: the label '1' ": "sentence1,sentence2,label\na,b,entailment\na,b,1\n",
    ", line 3: a quote opens": 'sentence1,sentence2,label\na,b,0\n"a,b,0\na,b,0\n',
    ", line 2: expected 3 columns but found 4": "sentence1,sentence2,label\na,b,c,0\n",
    ", line 3: this is not a JSON object": json_lines(RECORDS)[:-9],
    ", line 4: there is no column `sentence2`": json_lines([*RECORDS, {"sentence1": "a"}]),
    ", line 1: a column holds a list": json_lines([{**RECORDS[0], "sentence1": ["a"]}]),
    ", row 1: '-1' stands for no label.* 1 of 1, too many": parquet([{**RECORDS[0], "label": -1}]),
    ", line 3: the label is empty. Mend it": "sentence1,sentence2,label\na,b,0\na,b,\n",
    ": the column `sentence2` is empty in every row": "sentence1,sentence2,label\na,,0\n",
    " as Parquet": parquet(RECORDS)[:-20],
    " as a JSON array: .*(recursion|[Ss]tack)": '[{"a": ' + "[" * 500_000 + "]" * 500_000 + "}]",
    " is broken JSON, or one object": json.dumps(RECORDS[0], indent=2),
    ": there is no column `sentence1`. The columns are: text": parquet([{"text": "a"}]),
    " as a JSON array": json.dumps(RECORDS)[:-1],
    ": Compressed file ended": gzip.compress(CLEAN.encode())[:-20],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_names_itself_its_line_and_the_cause(read, message):
    with pytest.raises(DataError, match=rf"dev\.tsv{message}"):
        read(FAULTS[message])


def test_every_split_of_every_task(tmp_path):
    write_glue(tmp_path, rows=15)
    for task in GLUE.values():
        for split in task.splits:
            examples = read_examples(task, tmp_path, split)
            assert [len(texts) for texts in examples.texts] == [1 if task.name in ("cola", "sst2") else 2] * 15
            if split.startswith(("train", "dev")):
                assert len(set(examples.labels)) == (len(task.labels) or 5)


@pytest.mark.parametrize("name", ["cola", "sst2", "mrpc", "stsb", "qnli", "rte", "wnli", "mnli"])
def test_complete_files_give_the_official_counts(real_data, said, name):
    task = GLUE[name]
    for split in {"qnli": ("dev", "test"), "mnli": ("ax",)}.get(name, task.splits):
        assert len(read_examples(task, real_data / "glue", split, said.append)) == task.official_rows[split]
    assert not said


@pytest.mark.parametrize(
    ("form", "split"),
    [("hf-csv-converted", "dev"), ("hf-jsonl-converted", "dev"), *(("hf-parquet", s) for s in GLUE["rte"].splits)],
)
def test_rte_is_the_same_from_every_form(real_data, form, split):
    original = read_examples(GLUE["rte"], real_data / "glue", split)
    assert read_examples(GLUE["rte"], real_data / "glue-other-forms" / form, split).fingerprint == original.fingerprint
