"""Tiny studies on the synthetic corpus and tasks."""

import csv
import json

import yaml

from paribus.engine.report.assemble import reporter
from paribus.engine.study.design import design_of
from paribus.engine.study.running import Options, open_study, run_study
from paribus.engine.study.study_file import read_study
from paribus.engine.study.study_folder import Folder
from tests.support.corpus import WORDS
from tests.support.runs import TINY

SYSTEMS = {
    "Untrained": {"objective": "mlm", "train.steps": 0},
    "L2R": {"objective": "l2r"},
    "R2L": {"objective": "r2l"},
    "ELMo": {"joint": ["L2R", "R2L"]},
    "L2R + R2L": {"ensemble": ["L2R", "R2L"]},
}
FINETUNE = {"optim.lr": 1e-2, "train.batch_size": 16, "seed": [1, 2], "train.seq_len": 32, "train.epochs": 2}
ONE_RUN = FINETUNE | {"seed": 1}


def write_study(folder, **keys):
    """A key that is None is left out."""
    settings = TINY | {"runtime.checkpoint_every": 2}
    content = {"recipe": "bert-tiny", "settings": settings, "systems": SYSTEMS, "tasks": ["rte", "stsb"]}
    content |= {"finetune": FINETUNE | {"runtime.checkpoint_every": 3}} | keys
    folder.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump({key: value for key, value in content.items() if value is not None}, sort_keys=False)
    (folder / "study.yaml").write_text(text, encoding="utf-8")
    return folder / "study.yaml"


class Runner:
    """Runs studies in this process, on one corpus and one folder of tasks."""

    def __init__(self, corpus, glue):
        self._data = {"data": [corpus.path], "glue": glue}
        self.arguments = "--data", corpus.path, "--glue", glue

    def plan(self, file, out, *overrides, **options):
        return open_study(design_of(read_study(str(file)), overrides), Folder(out), Options(**self._data | options))

    def run(self, file, out, *overrides, leaderboard=None, **options):
        design = design_of(read_study(str(file)), overrides)
        return run_study(design, out, Options(**self._data | options), reporter(design, leaderboard))


def sheet(out, name):
    with (out / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def report_files(out):
    return {path.name: path.read_bytes() for path in (out / "report").iterdir()}


def findings(out):
    return json.loads((out / "report" / "findings.json").read_text(encoding="utf-8"))


def warnings_of(out):
    """Their messages by kind."""
    found = findings(out)["warnings"]
    return {kind: " ".join(x["message"] for x in found if x["kind"] == kind) for kind in {x["kind"] for x in found}}


def report_text(out):
    return (out / "report" / "report.md").read_text(encoding="utf-8")


def write_pairs(path, count=12):
    """The good sentence has its words in the order of the synthetic corpus."""
    rows = [
        (" ".join(WORDS[at : at + 4]), " ".join(WORDS[at + 3 : at - 1 : -1]), "ab"[at % 2])
        for at in range(1, count + 1)
    ]
    path.write_text("".join(",".join(row) + "\n" for row in [("good", "bad", "phenomenon"), *rows]))
    return path
