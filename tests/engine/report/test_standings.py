import math
import shutil
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import t as student

from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.report.standings import AVERAGE, Gap, Results, Score, Standing, _average, collect
from paribus.engine.study.design import SystemDesign


def score(by_seed, resamples=(0, 0), best=0):
    return Score(by_seed, best, np.array(resamples, float), [by_seed])


def standing(table, system, **scores):
    return Standing(SimpleNamespace(row=SystemDesign(table, system, ())), {}, scores)


def gap(first, second):
    ((_, _, gaps),) = Results(None, [standing("", "A", task=first), standing("", "B", task=second)], []).pairs()
    return gaps["task"].difference, gaps["task"].low, gaps["task"].high


def test_a_gap_pairs_the_resamples_and_counts_the_seeds_of_both():
    half = 1.959964 * 1  # the resamples differ by 9 and 11
    assert gap(score([60], [50, 70]), score([50], [41, 59])) == pytest.approx((10, 10 - half, 10 + half))
    half = student.ppf(0.975, 2) * math.sqrt(2)  # each mean has a variance of 1, and one degree of freedom
    assert gap(score([49, 51]), score([59, 61])) == pytest.approx((-10, -10 - half, -10 + half))


def test_a_gap_is_clear_only_if_its_interval_excludes_zero():
    gaps = Gap(2, 1, 3), Gap(-2, -3, -1), Gap(1, -1, 3), Gap(-1, -3, 1), Gap(0, 0, 0)
    assert [each.is_clear for each in gaps] == [True, True, False, False, False]


def test_the_average_goes_seed_by_seed_and_its_interval_takes_the_tasks_as_independent():
    average = _average([score([10, 14], [1, 3], best=20), score([34, 30], [5, 9], best=40)])
    assert (average.by_seed, average.deviation, average.best) == ([22, 22], 0, 30)
    assert average.resamples.tolist() == [3, 6]
    half = student.ppf(0.975, 2) * math.sqrt(2)  # halving a task's mean leaves it a variance of 1
    assert gap(average, score([20], [3, 6])) == pytest.approx((2, 2 - half, 2 + half))


def test_an_average_over_uneven_numbers_of_seeds_has_no_deviation():
    average = _average([score([10, 14]), score([30])])
    assert (average.mean, average.deviation) == (21, None)


def test_systems_meet_within_a_table_and_then_their_own_first_row():
    rows = [standing(table, name, task=score([1])) for table, name in ["1A", "1B", "2A", "2B", "3A"]]
    pairs = Results(None, [*rows, standing("3", "unfinished")], []).pairs()
    names = ["-".join(each.row.condition + each.row.system for each in pair) for *pair, _ in pairs]
    assert names == ["1A-1B", "2A-2B", "1A-2A", "1B-2B", "1A-3A"]


def test_each_score_is_its_own_grids_and_the_average_waits_for_all(studies, study_file, finished_study, tmp_path):
    out = shutil.copytree(finished_study, tmp_path / "out")
    shutil.rmtree(next(out.glob("units/glue-r2l-stsb-*")))
    outcomes = collect(studies.plan(study_file, out)).outcomes
    assert [each.row.system for each in outcomes if AVERAGE not in each.scores] == ["R2L", "L2R + R2L"]
    for outcome in outcomes:
        for task, grid in outcome.grids.items():
            own, summary = outcome.scores[task], summarize(grid).tasks[task]
            assert (own.mean, own.deviation, own.best) == (summary.mean, summary.deviation, summary.best)
            assert own.addends == [own.by_seed]
            assert statistics.mean(own.resamples) == pytest.approx(own.mean, abs=0.25 * own.resamples.std())
