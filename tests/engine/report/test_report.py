import json
import math
import re
import shutil
import statistics
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings, strategies
from markdown_it import MarkdownIt

from paribus.data.io.errors import DataError
from paribus.engine.core.display import Table, one_line
from paribus.engine.core.exceptions import UserError
from paribus.engine.report import published
from paribus.engine.report.document import Paragraph, Strong
from paribus.engine.report.fairness import entangled
from paribus.engine.report.html import to_html
from paribus.engine.report.latex import to_latex
from paribus.engine.report.leaderboard import read_leaderboard
from paribus.engine.report.system_zips import zip_names
from paribus.engine.study.design import SystemDesign, design_of
from paribus.engine.study.study_file import read_study
from tests.support.studies import SYSTEMS, sheet, write_study

HOSTILE = r"=<script>a</script> | *b* _c_ [d](e) `f` $g^2$ \input{h} 5% & #1 ~ 語"
HEADER = "Model,CoLA,SST-2,MRPC,STS-B,QQP,MNLI-m,MNLI-mm,QNLI,RTE\n"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def out(finished_study, tmp_path):
    return shutil.copytree(finished_study, tmp_path / "out")


def figures(out, name, key):
    return {(row["system"], row.get("task")): float(row[key]) for row in sheet(out, name)}


def test_the_tables_hold_the_grids_scores_and_the_average_says_what_it_is(finished_study):
    means, text = figures(finished_study, "scores", "dev_mean"), (finished_study / "report" / "report.md").read_text()
    for pattern, system in [
        ("glue-l2r-stsb-*", "L2R"),
        ("glue-l2r-r2l-stsb-*", "ELMo"),
        ("ensemble-stsb-*", "L2R + R2L"),
    ]:
        task = json.loads(next(finished_study.glob(f"units/{pattern}/scores.json")).read_text())["tasks"]["stsb"]
        assert means[system, "stsb"] == task["mean"]
        assert re.search(rf"\| {re.escape(system)} \|.*{abs(task['mean']):.1f} ± {task['deviation']:.1f}", text)
        assert means[system, "average of 2"] == pytest.approx((means[system, "rte"] + task["mean"]) / 2)
    assert "The average is not GLUE's" in text
    assert "Test scores" not in text


def test_each_interval_is_centred_on_its_gap_and_no_narrower_than_the_seeds_allow(finished_study):
    means, deviations = (figures(finished_study, "scores", key) for key in ("dev_mean", "dev_deviation"))
    rows = sheet(finished_study, "differences")
    assert len(rows) == 10 * 3
    for row in rows:
        first, second = (row["first"], row["task"]), (row["second"], row["task"])
        low, difference, high = (float(row[key]) for key in ("low", "difference", "high"))
        assert difference == means[first] - means[second] == pytest.approx((low + high) / 2)
        assert high >= low
        if row["task"] == "stsb":  # each mean is of two seeds
            assert high - difference > 1.96 * math.hypot(deviations[first], deviations[second]) / math.sqrt(2) > 0


def test_an_ensemble_costs_two_models(finished_study):
    for key in ("pretraining_tokens", "pretraining_flops", "finetuning_flops"):
        cost = figures(finished_study, "compute", key)
        assert cost["L2R + R2L", None] == cost["ELMo", None] == cost["L2R", None] + cost["R2L", None] > 0
    assert {row["verdict"] for row in sheet(finished_study, "audit")} == {"declared", "follows", "equal"}


def test_a_confound_is_announced_above_the_tables(studies, study_file, out):
    for path in out.glob("units/glue-*/grid.json"):
        grid = json.loads(path.read_text())
        run = grid["searches"][0]["origin"]["histories"][-1]["run"]
        run["launches"][0]["numerics"] = ["mlm", "l2r", "r2l"].index(run["settings"]["objective"])
        path.write_text(json.dumps(grid))
    studies.run(study_file, out, only=["report"])
    assert "Undeclared differences: pretrain.numerics" in (out / "report" / "report.md").read_text().split("## ")[0]


def test_users_text_stays_text_and_the_page_stands_alone(studies, out, tmp_path):
    systems = {HOSTILE: SYSTEMS["L2R"], "_short $x$": SYSTEMS["R2L"]}
    studies.run(write_study(tmp_path, title=HOSTILE, note=f"1. {HOSTILE}", systems=systems), out, only=["report"])
    report = out / "report"
    page = Page((report / "report.html").read_text(encoding="utf-8"))
    assert ("script" in page.tags, page.texts.count(HOSTILE) > 4) == (False, True)
    assert all(link.startswith(("#", "data:")) for link in page.links)

    rendered = Page(MarkdownIt().enable(["table", "strikethrough"]).render((report / "report.md").read_text("utf-8")))
    assert rendered.tags.isdisjoint({"script", "code", "a", "ol", "em"})
    assert rendered.texts.count(HOSTILE) == page.texts.count(HOSTILE) - 1  # a page has its title twice
    assert "_short $x$" in ElementTree.parse(report / "scores-1.svg").getroot().itertext()
    assert sheet(out, "scores")[0]["system"] == f"'{HOSTILE}"
    assert r"\input" not in (report / "report.tex").read_text(encoding="utf-8")


MARKUP = [*"\\`*_[]()<>|#~&!-+=.:1a \n語", "&amp;", "<b>", "---", "http://a.b", "\x1b"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(strategies.lists(strategies.sampled_from(MARKUP), max_size=6).map("".join).filter(one_line))
def test_any_text_reads_the_same_in_every_place_of_the_page(text):
    """The page is rendered from the Markdown, so this holds both."""
    paragraphs = [Paragraph(text, style) for style in ("title", "plain", "warning", "small")]
    page = Page(to_html([*paragraphs, Table([text, text], [[text], [text, Strong(text)]], text)]))
    assert [each for each in page.texts if each.strip()][1:] == [one_line(text)] * 11  # after the style sheet
    assert page.tags.isdisjoint({"a", "b", "code", "hr", "img", "ol", "ul", "h2"})


def test_latex_escapes_every_special_character():
    text = to_latex([Paragraph(r"\a{b} $^_ 5% & #~ <> --"), Table(["h", "i"], [["[x]", "*"]])])
    assert (
        r"\textbackslash{}a\{b\} \$\textasciicircum{}\_ 5\% \& \#\textasciitilde{} \textless{}\textgreater{} -{}-"
        in text
    )
    assert r"{[}x{]} & {*} \\" in text


def test_test_scores_stand_beside_the_papers(studies, study_file, out, tmp_path):
    (tmp_path / "scores.csv").write_text(f"{HEADER}l2r-r2l.zip,10,20,30/1,1/40,50/1,60,1,70,80\nelmo,5,,,,,,,,\n")
    studies.run(study_file, out, only=["report"], leaderboard=tmp_path / "scores.csv")
    test = (out / "report" / "report.md").read_text().split("## Test scores")[1]
    assert "| L2R + R2L | 10.0 | 60.0 | 30.0 | 70.0 | 50.0 | 80.0 | 20.0 | 40.0 | 45.0 |" in test
    assert "| ELMo | 5.0 | – | – | – | – | – | – | – | – |" in test
    assert "| L2R | 41.6 | 87.4 |" in test
    assert "may be a misprint" in test


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "BERT,1,2,3,4,5,6,7,8,9",
            "line 2: 'BERT' is in several tables. Write its zip's name: bert-train-steps-1000000",
        ),
        ("GPT,1,2,3,4,5,6,7,8,9", "no system of the study"),
        ("ELMo variant,1,2,3,4,5,6,7,8,9\nelmo-variant-train-steps-1000000,1,2,3,4,5,6,7,8,9", "line 3: .* already"),
        ("ELMo variant,1/2,2,3,4,5,6,7,8,9", "no score for CoLA"),
        ("ELMo variant,1,2,3,4,5,6,7,8,900", "no score for RTE"),
        ("ELMo variant,0.5,,,,,,,,", "no score above 1"),
        ("ELMo variant,50", "line 2: expected 10 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_of_test_scores_names_its_line(rows, message, tmp_path):
    (tmp_path / "scores.csv").write_text(HEADER + rows)
    with pytest.raises((UserError, DataError), match=message):
        read_leaderboard(tmp_path / "scores.csv", design_of(read_study("paper"), []).rows)


def test_the_published_rows_add_up_to_their_averages():
    rows = [row for table in (published.ORIGINAL, *published.RERUNS.values()) for row in table.values()]
    assert [statistics.mean(row[:-1]) for row in rows] == pytest.approx([row[-1] for row in rows], abs=0.06)


def test_zips_keep_their_names_when_rows_move():
    rows = [
        SystemDesign(f"{'size=large, ' * 6}train.steps={steps}", name, ())
        for steps in (10, 20)
        for name in ("A+B", "A B")
    ]
    assert zip_names(rows) == zip_names(rows[::-1])[::-1]
    assert len(set(zip_names(rows))) == 4


def test_systems_that_differ_in_several_things_are_named(tmp_path):
    systems = SYSTEMS | {"Helped": {"objective": "l2r", "train.steps": 60, "finetune.optim.lr": 1e-3}}
    found = entangled(design_of(read_study(str(write_study(tmp_path, systems=systems))), []))
    pairs = {(first.system, second.system): things for first, second, things in found}
    assert pairs["R2L", "Helped"] == ["objective", "train.steps", "finetune.optim.lr"]
    assert {second for _, second in pairs} == {"Helped"}
    assert [list(entangled(design_of(read_study(name), []))) for name in ("paper", "mini", "demo")] == [[]] * 3
