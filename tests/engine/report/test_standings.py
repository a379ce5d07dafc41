import shutil
import statistics
from types import SimpleNamespace

import numpy as np
import pytest

from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.report.comparisons import contrasts
from paribus.engine.report.curves import score_at
from paribus.engine.report.loss_sections import smoothed
from paribus.engine.report.replicates import Results
from paribus.engine.report.score import Score
from paribus.engine.report.standings import AVERAGE, Standing, _add_pairs
from paribus.engine.study.design import SystemDesign


def score(mean, constant=False):
    """With a deviation of 1 from the examples, unless it is 0."""
    return Score([mean], mean, [np.array([[mean, mean - bool(mean), mean + bool(mean)]], float)], (constant,))


def standing(table, system, **scores):
    return Standing(SimpleNamespace(row=SystemDesign(table, system, ())), {}, {}, scores)


def test_systems_meet_within_a_table_and_then_their_own_first_row():
    rows = [standing(table, name, task=score(1)) for table, name in ["1A", "1B", "2A", "2B", "3A"]]
    found = contrasts([*rows, standing("3", "unfinished")])
    names = ["-".join(x.row.condition + x.row.system for x in (each.first, each.second)) for each in found]
    assert names == ["1A-1B", "2A-2B", "1A-2A", "1B-2B", "1A-3A"]


def test_a_difference_holds_only_after_correction_for_the_number_of_comparisons():
    def holding(*means):
        first = standing("", "A", **{f"task{at}": score(mean) for at, mean in enumerate(means)})
        found = contrasts([first, standing("", "B", **dict.fromkeys(first.scores, score(0)))])
        assert found[0].gap.low > 0
        return [each.holds for each in found]

    assert holding(2.2) == [True]
    assert holding(2.2, 0.1, 0.2, 5) == [False, False, False, True]


def test_two_constant_answers_are_not_compared():
    rows = [standing("", name, task=score(mean, constant=name < "C")) for name, mean in [("A", 0), ("B", 0), ("C", 9)]]
    assert [(each.corrected_p is None, each.holds) for each in contrasts(rows)] == [(True, False), *[(False, True)] * 2]


def test_pairs_are_resampled_within_their_files():
    groups = np.repeat([0, 1], [2500, 100])
    pairs, row = MinimalPairs("set", groups, *[[""] * 2600] * 5), standing("", "A")
    row.margins["set"] = np.concatenate([np.resize([1, -1], 2500), np.resize([1, 1, 1, -1], 100)])
    _add_pairs(pairs, [row])
    ((accuracy, *resamples),) = row.scores["set"].addends[0]
    assert (accuracy, np.mean(resamples)) == (62.5, pytest.approx(62.5, abs=0.2))
    assert np.std(resamples) == pytest.approx(50 * np.sqrt(0.25 / 2500 + 0.1875 / 100), rel=0.05)


def test_a_score_at_a_budget_is_the_best_that_it_pays_for():
    def series(*points):
        return [SimpleNamespace(extent=SimpleNamespace(flops=x), scores={"task": score(y)}) for x, y in points]

    sizes = series((1, 50), (100, 60)), series((100, 55), (10_000, 75))
    found = [score_at(budget, sizes, "task") for budget in (0.5, 10, 200, 1000, 10_000)]
    assert found == [None, pytest.approx(55), 60, pytest.approx(65), 75]


def test_smoothing_takes_out_noise_and_keeps_the_early_fall():
    steps = np.arange(1, 2001)
    true = 3 + 5 / np.sqrt(steps)
    shown, values = np.array(smoothed([*zip(steps, true + np.resize([0, 0.5, -0.5], 2000), strict=True)])).T
    assert (len(shown), shown[-1], values[0]) == (200, 2000, 8)
    assert values == pytest.approx(true[shown.astype(int) - 1], abs=0.12)


def test_each_score_is_its_own_grids_and_the_average_waits_for_all(studies, study_file, finished_study, tmp_path):
    out = shutil.copytree(finished_study, tmp_path / "out")
    shutil.rmtree(next(out.glob("units/glue-r2l-stsb-*")))
    outcomes = Results(studies.plan(study_file, out)).outcomes
    assert [each.row.system for each in outcomes if AVERAGE not in each.scores] == ["R2L", "L2R + R2L"]
    for outcome in outcomes:
        for task, grid in outcome.grids.items():
            own, summary = outcome.scores[task], summarize(grid).tasks[task]
            assert (own.mean, own.deviation, own.best) == (summary.mean, summary.deviation, summary.best)
            ((scores, *resamples),) = (term.T for term in own.addends)
            assert scores.tolist() == own.by_seed
            means = np.mean(resamples, 1)
            assert statistics.mean(means) == pytest.approx(own.mean, abs=0.25 * means.std())
