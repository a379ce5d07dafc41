import json
import re

import pytest

from tests.support.runs import column, run_here


def test_a_run_profiles_its_own_steps_and_stays_the_same_run(corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path, runtime__profile="[2,4]")
    events = json.loads((tmp_path / "profile" / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "attention_backward" for event in events) == 3 * 2
    table = (tmp_path / "profile" / "table.txt").read_text()
    assert re.search(r"attention_backward +2 ", table)
    *ops, rest, whole = map(float, re.findall(r"([\d.-]+)%", table))
    assert ops == sorted(ops, reverse=True)
    assert 0 < rest == pytest.approx(whole - sum(ops), abs=0.05 * (len(ops) + 1))  # each is rounded to a tenth
    assert column(tmp_path, "loss") == column(finished_run, "loss")
