import json
import re
import shutil
from pathlib import Path

import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.examples import read_examples
from paribus.engine.finetune.chosen_tasks import tasks_and_folder

TEXTS = ["Slow and dull", "A fine film", "Never again"]
RECORDS = [{"id": row, "review": text, "stars": 1.5 * row} for row, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("reviews.csv", "id,Body,mood\n1,{},no\n2,{},yes: very\n3,{},No\n".format(*TEXTS), [0, 1, 0]),
        ("rte.tsv", "Reviews\n\nlang\tlabel\ttext\nen\t2\t{}\nde\t1\t{}\nen\t3\t{}\n".format(*TEXTS), [1, 0, 2]),
        ("reviews.jsonl", "\n".join(json.dumps(record | {"id": 1}) for record in RECORDS), [0, 1.5, 3]),
        ("reviews.json", json.dumps([record | {"id": None} for record in RECORDS], indent=2), [0, 1.5, 3]),
    ],
    ids=["csv", "tsv", "jsonl", "json"],
)
def test_a_table_given_as_a_task_shows_a_file_that_works(name, content, labels, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match="holds examples") as refusal:
        tasks_and_folder([str(tmp_path / name)], None)
    dev, file, text = re.search(r"(?s)rows to (\S+), .* save them as (\S+), .*\n\n(.*)", str(refusal.value)).groups()
    shutil.copy(tmp_path / name, tmp_path / dev)
    Path(file).write_text(text)
    assert text.splitlines()[:2] == [f"train: {name}", f"dev: {dev}"]

    (task,), folder = tasks_and_folder([file], None)
    examples = read_examples(task, folder, "dev")
    assert (examples.texts, examples.labels.tolist()) == ([(text,) for text in TEXTS], labels)
    assert bool(task.labels) == ("json" not in name)


@pytest.mark.parametrize("name", ["own.yaml", "own.txt", "own.json"])
def test_a_faulty_description_keeps_its_own_message(name, tmp_path):
    keys = {"train": "a.csv", "dev": "b.csv", "text": "[a, b]", "labels": "[no, yes]", "metric": "f1"}
    lines = "".join(f"{key}: {value}\n" for key, value in keys.items())
    (tmp_path / name).write_text(json.dumps(keys) if name.endswith("json") else lines)
    with pytest.raises(DataError, match="lacks `label`"):
        tasks_and_folder([str(tmp_path / name)], None)
