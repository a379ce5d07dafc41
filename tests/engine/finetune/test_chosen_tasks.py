import pytest

from paribus.engine.finetune.chosen_tasks import EIGHT, average, averaged_tasks
from paribus.engine.finetune.grid.summary import Scores


@pytest.mark.parametrize(
    ("tasks", "averaged"),
    [
        ([*EIGHT, "wnli", "pets"], EIGHT),
        (["rte", "wnli", "cola"], ["rte", "cola"]),
        (["rte", "pets"], ["rte", "pets"]),
        (["wnli"], []),
    ],
)
def test_the_average_is_over_glues_eight_or_else_all_but_wnli(tasks, averaged):
    assert averaged_tasks(tasks) == averaged


def test_an_average_needs_all_its_tasks_and_takes_no_other():
    scores = {"rte": 60.0, "cola": 0.0, "pets": 90.0}
    assert [average(scores, tasks) for tasks in (["rte", "cola"], ["rte", "qqp"], [])] == [30, None, None]


@pytest.mark.parametrize(
    ("averaged", "end"),
    [(EIGHT, "50.00"), (["rte"], "of only 1 of GLUE's 8 tasks"), (["pets"], "of 1 task, and not GLUE's")],
)
def test_a_grids_table_says_when_its_average_is_not_glues(averaged, end):
    assert Scores(tasks={}, average=50, averaged=averaged).table().endswith(end)
