import threading
from itertools import count

import pytest

from paribus.data.loader.prefetch import prefetch


def test_results_come_in_order_and_an_exception_in_its_place():
    results = prefetch(lambda i: 12 // i, [4, 3, 2, 0, 1])
    assert [next(results) for _ in range(3)] == [3, 4, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_an_exception_of_the_indices_waits_for_the_results_before_it():
    results = prefetch(str, (12 // i for i in [4, 3, 0]))
    assert [next(results), next(results)] == ["3", "4"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_it_works_ahead_by_the_depth_and_stops_when_closed():
    made, ahead = [], threading.Event()

    def make(index):
        made.append(threading.current_thread())
        if index == 2:
            ahead.set()

    results = prefetch(make, count(), depth=2)
    next(results)
    assert ahead.wait(10)
    results.close()
    assert len(made) == 3
    assert not made[0].is_alive()
