import shutil

import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE
from paribus.data.tasks.examples import read_examples
from paribus.data.tasks.layouts import MissingSplitError, find_copies
from tests.support.tasks import write_glue


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


@pytest.mark.parametrize(
    ("task", "split", "name", "given"),
    [
        ("sst2", "dev", "SST-2/dev.tsv", "."),
        ("sst2", "dev", "SST-2/dev.tsv", "SST-2"),
        ("sst2", "dev", "copy/dev.tsv", "copy"),
        ("sst2", "dev", "sst2/Validation.CSV.gz", "."),
        ("mnli", "dev", "MNLI/val.jsonl", "."),
        ("rte", "dev", "RTE/valid.csv", "."),
        ("rte", "dev", "RTE/Eval.tsv", "."),
        ("mnli", "dev", "mnli/validation_matched-00000-of-00001.parquet", "."),
        ("mnli", "test_mismatched", "MNLI/test_mismatched.jsonl.zst", "."),
        ("mnli", "ax", "diagnostic/diagnostic.tsv", "."),
        ("mnli", "ax", "diagnostic/diagnostic.tsv", "MNLI"),
        ("mnli", "ax", "ax/test-00000-of-00001.parquet", "."),
        ("mnli", "ax", "AX.tsv", "."),
        ("mnli", "ax", "MNLI/AX.tsv", "."),
    ],
)
def test_layouts(tmp_path, task, split, name, given):
    touch(tmp_path, "MNLI/test_matched.tsv", "MNLI/dev_mismatched.tsv", "diagnostic/diagnostic-full.tsv")
    touch(tmp_path, "SST-2/dev_ids.tsv", "SST-2/._dev.tsv", "SST-2/original/dev.tsv")
    expected = touch(tmp_path, name)
    assert find_copies(GLUE[task], tmp_path / given, split) == [expected]


def test_a_less_usual_name_counts_only_where_there_is_no_dev_file(tmp_path):
    _, dev, mismatched = touch(tmp_path, "MNLI/val.tsv", "MNLI/dev.tsv", "MNLI/val_mismatched.tsv")
    assert [find_copies(GLUE["mnli"], tmp_path, split) for split in ("dev", "dev_mismatched")] == [
        [[dev]],
        [[mismatched]],
    ]


def test_shards_are_in_order_and_complete(tmp_path):
    shards = touch(tmp_path, *(f"rte/train-{shard}-of-11.parquet" for shard in range(11)))
    assert find_copies(GLUE["rte"], tmp_path, "train") == [shards]
    shards[3].unlink()
    with pytest.raises(DataError, match="one of 11 shards, but 10"):
        find_copies(GLUE["rte"], tmp_path, "train")


@pytest.mark.parametrize(
    ("task", "given", "message"),
    [
        ("rte", ".", r"no RTE/dev\.tsv.*holds dev\.xlsx\. .*name it dev,"),
        ("mnli", ".", r"no MNLI/dev_matched\.tsv.*holds RTE, WNLI"),
        ("rte", "WNLI", "another task's folder"),
        ("rte", "nowhere", "not a folder"),
    ],
)
def test_a_missing_split_says_what_is_there(tmp_path, task, given, message):
    touch(tmp_path, "RTE/dev.xlsx", "WNLI/dev.tsv")
    with pytest.raises(MissingSplitError, match=message):
        find_copies(GLUE[task], tmp_path / given, "dev")


def test_two_copies_must_agree(tmp_path):
    folder = write_glue(tmp_path, ["rte"], rows=8) / "RTE"
    shutil.copy(folder / "dev.tsv", folder / "validation.tsv")
    assert len(read_examples(GLUE["rte"], tmp_path, "dev")) == 8
    shutil.copy(folder / "train.tsv", folder / "validation.tsv")
    with pytest.raises(DataError, match=r"dev\.tsv and .*validation\.tsv hold different dev examples"):
        read_examples(GLUE["rte"], tmp_path, "dev")
