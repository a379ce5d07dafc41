"""What a report concludes, and what it warns of."""

import re
import statistics
from xml.etree import ElementTree

import pytest

from paribus.engine.core.exceptions import Diverged
from paribus.engine.report.figures import palette
from paribus.engine.study.design import design_of
from paribus.engine.study.study_file import read_study
from tests.support.studies import ONE_RUN, SYSTEMS, findings, report_text, sheet, warnings_of, write_pairs, write_study
from tests.support.tasks import write_own_task

TWO = {name: SYSTEMS[name] for name in ("L2R", "R2L")}


def test_seeds_are_replicates_of_one_table_and_the_released_rows_stay(studies, tmp_path):
    file = write_study(tmp_path, systems=TWO, vary={"seed": [0, 1, 2]}, tasks="stsb", finetune=ONE_RUN)
    studies.run(file, out := tmp_path / "out")
    rows = [row for row in sheet(out, "scores") if row["task"] == "stsb"]
    assert [(row["table"], row["system"]) for row in rows] == [(f"seed={at}", name) for at in range(3) for name in TWO]
    assert {row["first_table"] for row in sheet(out, "differences")} == {"seed=0", "seed=1", "seed=2"}

    first, second = ([float(row["dev_mean"]) for row in rows if row["system"] == name] for name in TWO)
    report, gaps = report_text(out), [one - other for one, other in zip(first, second, strict=True)]
    assert re.findall(r"^(Table|Figure) (\d)", report, re.MULTILINE) == [("Table", "1"), ("Figure", "1")]
    assert f"{abs(statistics.mean(first)):.1f} ± {statistics.stdev(first):.1f}" in report
    (found,) = (each for each in findings(out)["differences"] if each["task"] == "stsb")
    assert (found["first"], found["second"], found["pretraining_seeds"]) == ("L2R", "R2L", 3)
    assert found["difference"] == pytest.approx(statistics.mean(gaps))
    assert found["high"] - found["difference"] > 4 * statistics.stdev(gaps) / 3**0.5
    assert re.search(r"Of 1 comparison, .* of 3 pre-training seeds", report.split("## ")[0])
    assert f"({found['low']:+.1f} to {found['high']:+.1f})".replace("-", "\N{MINUS SIGN}") in report
    assert sheet(out, "comparisons") == [{key: str(value) for key, value in found.items()}]


def test_the_opening_takes_the_best_of_many_tables_and_claims_no_more_than_the_seeds_allow(studies, tmp_path):
    def opening(*overrides, **keys):
        vary = {"optim.lr": [1e-9, 3e-2, 2e-9], "seed": [0, 1]}
        systems = {"Varied": {"objective": "l2r"}, "Fixed": {"objective": "l2r", "seed": 7}}
        file = write_study(tmp_path, systems=systems, vary=vary, tasks="none", **keys)
        studies.run(file, tmp_path / "out", "train.steps=20", *overrides)
        return " ".join(findings(tmp_path / "out")["summary"])

    assert re.search(r"\(optim.lr=0.03\) has the lowest validation loss", opening())
    text = opening(pairs=write_pairs(pairs := tmp_path / "order.csv").name)
    assert re.search(r"has 3 conditions\..* On order, at optim.lr=0.03, .* examples and of 1 to 2 pre-training", text)
    assert warnings_of(tmp_path / "out")["one_seed"].startswith("Scores of Fixed rest on one pre-training")
    pairs.write_text(pairs.read_text().replace("good,bad", "bad,good"))
    assert "no system beat the trivial baseline of 50.0" in opening("optim.lr=3e-2", pairs=pairs.name)


def test_a_model_whose_trials_all_diverged_is_a_warning(studies, tmp_path):
    file = write_study(tmp_path, systems={"A": {}}, tasks="none", tune={"rates": [1e30, 1e31], "steps": 12})
    with pytest.raises(Diverged):
        studies.run(file, tmp_path / "out")
    assert warnings_of(tmp_path / "out")["diverged"] == "Pre-training diverged or failed for A."


@pytest.mark.parametrize(
    ("vary", "released", "pooled"),
    [
        ("seed: [0, 1]", "seed=1", "model"),
        ("seed: [0, 1], optim.lr: [1, 2]", "seed=1 (optim.lr=2)", "optim.lr=2"),
        (
            "luck: {a: {}, b: {seed: 5}}, objective: [mlm, l2r], optim.lr: [1]",
            "l2r (luck=b, optim.lr=1)",
            "l2r (optim.lr=1)",
        ),
    ],
)
def test_seeds_never_name_a_row_of_the_report(vary, released, pooled, tmp_path):
    (tmp_path / "study.yaml").write_text(f"recipe: bert-tiny\nvary: {{{vary}}}")
    design = design_of(read_study(str(tmp_path / "study.yaml")), [])
    assert (str(design.rows[-1]), str(design.rows[-1].without(design.seeds))) == (released, pooled)


def test_constant_answers_are_a_warning_and_no_precise_null(studies, tmp_path):
    task = write_own_task(tmp_path, labels=("bad", "good"), test=False)
    for split, good in [("train", 40), ("dev", 30)]:  # nothing in the text tells the labels apart
        (tmp_path / f"reviews-{split}.csv").write_text("body,stars\n" + "babu,good\n" * good + "babu,bad\n" * 10)
    studies.run(write_study(tmp_path, systems=TWO, tasks=task.name, finetune=ONE_RUN), out := tmp_path / "out")
    top, rest = report_text(out).split("## ", 1)
    assert "no system did more than give one answer" in top
    assert "On reviews, L2R and R2L gave one answer" in warnings_of(out)["constant"]
    assert warnings_of(out)["constant"] in top
    assert "| Trivial baseline | 75.0 | – |" in rest
    assert ("+0.0 to +0.0" in rest, findings(out)["differences"]) == (False, [])


def test_rates_at_an_edge_runs_without_a_score_and_shared_seeds_are_warnings(studies, tmp_path):
    systems = {"A": {"objective": "l2r"}, "Two": {"ensemble": ["A", {"objective": "l2r", "seed": "+1"}]}}
    keys = {"tune": {"rates": [1e-9, 1e-2], "steps": 3}, "finetune": ONE_RUN | {"optim.lr": [1e-2, 1e30]}}
    file = write_study(tmp_path, systems=systems, vary={"seed": [0, 1]}, tasks="rte", **keys)
    studies.run(file, out := tmp_path / "out")
    found = warnings_of(out)
    assert re.findall(r"The (\w+ \S+) rate", found["edge_of_grid"]) == ["highest pre-training", "lowest fine-tuning"]
    assert "On RTE, 3 runs of A (seed=0)" in found["no_score"]
    assert "replicates of Two share" in found["shared_seeds"]
    assert "| A | 0.01 / 16 |" in report_text(out)


def test_a_report_opens_with_what_it_found_and_warns_of_no_more_than_is_so(finished_study):
    means = {
        row["system"]: float(row["dev_mean"]) for row in sheet(finished_study, "scores") if "average" in row["task"]
    }
    leader, report = max(means, key=means.get), report_text(finished_study)
    assert report.split("\n\n")[1].startswith(f"On average, {leader} has the highest score, {means[leader]:.1f}.")
    assert "rest on one pre-training seed" in findings(finished_study)["summary"][-1]
    found = warnings_of(finished_study)
    assert found.keys() - {"constant"} == {"unequal_flops"}
    assert re.search(r"L2R \+ R2L took 2\.00 times those of (L2R|R2L)\.", found["unequal_flops"])
    audit = report.split("## Audit")[1]
    assert re.search(
        r"^\|  \| objective \| train.steps \|.*\n.*\n\| Verdict \| declared .*\n\| Untrained \| mlm \| 0 \|",
        audit,
        re.M,
    )


def test_a_system_has_one_colour_in_every_figure(finished_study, study_file):
    colours = {name: colour.lower() for name, colour in palette(design_of(read_study(str(study_file)), [])).items()}
    assert len(set(colours.values())) == len(SYSTEMS)
    for figure, systems in [("scores-1", SYSTEMS), ("losses", TWO)]:
        svg = (finished_study / "report" / f"{figure}.svg").read_text()
        assert {name for name, colour in colours.items() if colour in svg} == set(systems)
        assert set(systems) <= set(ElementTree.fromstring(svg).itertext())
