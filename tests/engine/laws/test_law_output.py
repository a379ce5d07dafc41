"""Through the command, as a user sees it."""

import json
import re
import subprocess
import sys

import pytest

from paribus.engine.cli import main
from paribus.engine.laws.law import Law
from paribus.engine.laws.law_output import NOT_COMPARABLE
from tests.engine.laws.ladders import LAW, ladder

SEVERAL = {"worse": ladder(LAW._replace(E=3)), "few\x1b[2J": ladder()[:3], "better": ladder()}


def write_points(path, laws):
    rows = [f"{name},{','.join(map(str, point))}\n" for name, points in laws.items() for point in points]
    path.write_text("system,parameters,tokens,flops,loss\n" + "".join(rows))
    return str(path)


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    def fit(laws, *options, status=0):
        monkeypatch.setattr(sys, "argv", ["paribus", "fit", write_points(tmp_path / "points.csv", laws), *options])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        assert exited.value.code == status
        assert not (out if status else err)
        return err if status else json.loads(out, parse_constant=pytest.fail) if "--json" in options else out

    return fit


def test_an_only_law_stands_at_the_top(fit):
    bare = fit({"": ladder()}, "--json")
    assert [bare[name] for name in Law._fields] == pytest.approx(LAW, rel=1e-5)
    assert list(bare["intervals"]) == list(Law._fields)
    assert [best["flops"] for best in bare["best_sizes"]] == [7.2e13, 7.2e14, 7.2e15]
    assert fit({"mlm": ladder()}, "--json") == {**bare, "laws": {"mlm": bare}}


def test_the_tables_of_one_law(fit):
    lines = [" ".join(line.split()) for line in fit({"": ladder()}, "--budget", "1e13", "--budget=1e18").splitlines()]
    assert lines[:2] == ["E A B alpha beta", "Fit of 12 points 2.000 85.000 700 0.350 0.400"]
    assert lines[7].startswith("1M 12M 3.707 3.707 ")
    assert [re.sub(r" \(.*?\)", "", line) for line in lines[11:]] == [
        "1.00e+13 166k 10M 4.373 no",
        "1.00e+18 77M 2.16B 2.277 yes",
        "The best size for a budget, with 95% intervals. A run costs 6 N D FLOPs.",
    ]


def test_an_undetermined_law_hides_no_other(fit):
    result = fit(SEVERAL, "--json")
    assert list(result) == ["note", "laws"]
    assert list(result["laws"]) == list(SEVERAL)
    worse, few, better = result["laws"].values()
    assert (worse["E"], better["E"]) == pytest.approx((3, 2), rel=1e-5)
    assert not few["determined"]
    assert "1 size and 3 lengths" in few["warnings"][0]


def test_several_laws_are_not_ranked(fit):
    text = fit(SEVERAL)
    assert NOT_COMPARABLE in text
    assert re.findall(r"best size of (\w+)", text) == ["worse", "better"]
    assert "There is no law. The points have 1 size" in text
    assert "\x1b" not in text


def test_an_undetermined_fit_shows_its_doubt_and_no_best_size(fit):
    text = fit({"": ladder(LAW._replace(A=0))})
    assert text.startswith("Warning\nThe points do not determine the law")
    assert "Extrapolated" not in text


def test_no_law_at_all_is_a_mistake(fit):
    assert "cannot determine a law.\nThe points have 1 size" in fit({"": ladder()[:3]}, "--json", status=2)
    assert re.findall(r"\n(\w+): ", fit({"a": ladder()[:3], "b": ladder()[:4]}, status=2)) == ["a", "b"]


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "inf"])
def test_a_budget_is_positive(fit, budget):
    assert f"--budget is {budget}." in fit({"": ladder()}, f"--budget={budget}", status=2)


def test_fitting_needs_no_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from paribus.engine.cli import main; main()"
    path = write_points(tmp_path / "points.csv", {"": ladder()})
    assert "0.350" in subprocess.check_output([sys.executable, "-c", code, "fit", path], text=True)
