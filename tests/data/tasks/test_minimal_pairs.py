import gzip
import json
import math
import re
from collections import Counter

import numpy as np
import pyarrow.parquet
import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.minimal_pairs import credit, read_pairs

ROWS = [
    ("Cats purr.", "Cats purrs.", "plural", "agreement"),
    ("Yes, they do.", "Yes, they does.", "Plural", "AGREEMENT"),
    ("It purrs.", "It purr.", "singular", "agreement"),
    ("Amy was seen by a cat.", "Amy was seen by a hat.", "animate", "s-selection"),
]
BLIMP = [dict(zip(["sentence_good", "sentence_bad", "UID", "linguistics_term"], row, strict=True)) for row in ROWS]


def table(rows, header=("good", "bad"), delimiter="\t"):
    return "".join(delimiter.join(row[: len(header)]) + "\n" for row in [header, *rows])


def test_every_form_gives_the_same_pairs(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, BLIMP)))
    (tmp_path / "b.json").write_text(json.dumps(BLIMP))
    sheet = "My pairs;;;\r\n" + table(ROWS, ["Good", "Bad", "Paradigm", "Phenomenon"], ";")
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress(sheet.encode("utf-8-sig")))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(BLIMP), tmp_path / "d.parquet")
    read = [read_pairs(path) for path in sorted(tmp_path.iterdir())]
    assert [pairs.name for pairs in read] == ["a", "b", "c", "d"]
    assert len({pairs.fingerprint for pairs in read}) == 1
    margins = [2.0, -1e-9, 1e-9, 0.0]
    assert credit(margins).tolist() == [1, 0, 1, 0.5]
    for pairs in read:
        assert list(zip(pairs.good, pairs.bad, strict=True)) == [row[:2] for row in ROWS]
        assert pairs.accuracy(margins) == 62.5
        assert pairs.by_paradigm(margins) == {"animate": 50, "plural": 50, "singular": 100}
        assert pairs.by_phenomenon(margins) == {"agreement": 75, "argument_structure": 50}


def test_a_folder_is_the_mean_over_its_own_tables(tmp_path):
    (folder := tmp_path / "mine" / "results").mkdir(parents=True)
    (folder / "summary.csv").write_text("model,accuracy\nlstm,0.7\n")
    for name in ("README.txt", "._one.tsv", "sheet.xlsx"):
        (folder.parent / name).write_text("No pairs.")
    (folder.parent / "three.tsv").write_text(table(ROWS[1:]))
    (folder.parent / "one.tsv").write_text(table(ROWS[:1]))
    (tmp_path / "whole.tsv").write_text(table(ROWS))
    said = []
    pairs, whole = read_pairs(folder.parent, said.append), read_pairs(tmp_path / "whole.tsv")
    assert (pairs.name, len(pairs), pairs.groups.tolist()) == ("mine", 4, [0, 1, 1, 1])
    assert [message.endswith("'sheet.xlsx': 1.") for message in said] == [True]
    assert pairs.accuracy([1, -1, -1, -1]) == 50
    assert pairs.by_paradigm([1, -1, -1, -1]) == {"one": 100, "three": 0}
    assert pairs.by_phenomenon([1, -1, -1, -1]) == {}
    assert pairs.good == whole.good
    assert pairs.fingerprint != whole.fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.tsv": "good\tbad\nOne.\tTwo.\nThree.\t\n"}, r"a\.tsv, line 3: the bad sentence is empty"),
        ({"a.csv": "good,bad\nYes, one.,Two.\n"}, r"a\.csv, line 2: expected 2 columns but found 3"),
        ({"a.tsv": table(ROWS), "b.csv": "good,wrong\nOne.,Two.\n"}, r"b\.csv, line 1: .* `sentence_bad` or `bad`"),
        ({"a.tsv": table(ROWS), "b.csv": table(ROWS, delimiter=";")}, "hold the same pairs"),
        ({"README.md": "Pairs"}, "holds no .jsonl"),
    ],
)
def test_mistakes_are_named(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        read_pairs(tmp_path)


def test_a_unigram_model_of_wikipedia_gets_its_known_scores_on_blimp(real_data):
    pairs, pieces, counts = read_pairs(real_data / "blimp"), Counter(), Counter()
    words_of = re.compile(r"\w+|[^\w\s]").findall
    for path in (real_data / "corpus/enwiki").rglob("*.gz"):
        pieces.update(gzip.decompress(path.read_bytes()).lower().split())  # the pattern is too slow for all the text
    for piece, count in pieces.items():
        for word in words_of(piece.decode().lower()):
            counts[word] += count
    total = counts.total() + len(counts)

    def scores(sentences):
        return [math.fsum(math.log((counts[word] + 1) / total) for word in words_of(s.lower())) for s in sentences]

    margins = np.subtract(scores(pairs.good), scores(pairs.bad))
    ties = margins == 0
    figures = [pairs.accuracy(margins), pairs.accuracy(margins - ties), pairs.accuracy(margins + ties)]
    assert np.round([*figures, 100 * ties.mean()], 1).tolist() == [55.9, 46.8, 65.0, 18.2]

    # Given each paradigm's published accuracy, it must arrive at the published ones of the phenomena.
    published = list(map(json.loads, (real_data / "blimp/results/models_summary.jsonl").read_text().splitlines()))
    totals = {row["linguistics_term"]: 100 * row["gpt2"] for row in published if row["UID"] == "overall"}
    shares = {row["UID"]: row["gpt2"] for row in published}
    margins = np.array([shares[name] for name in pairs.paradigms]) - (np.arange(len(pairs)) % 200 + 0.5) / 200
    found = pairs.by_phenomenon(margins) | {"overall": pairs.accuracy(margins)}
    assert found == pytest.approx(totals, abs=0.25)  # 200 pairs give a paradigm's accuracy in steps of a half


def test_labels_that_merged_cells_left_empty_are_reported(tmp_path):
    (path := tmp_path / "own.csv").write_text("good,bad,paradigm\na b,b a,order\nc d,d c,\n")
    read_pairs(path, (said := []).append)
    assert said == [f"warning: {path}: rows with no paradigm, as merged cells leave them: 1."]
