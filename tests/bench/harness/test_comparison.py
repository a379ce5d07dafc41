import itertools

import pytest

from paribus.bench.harness import comparison
from paribus.bench.harness.comparison import Method, compare
from paribus.bench.harness.worker import Entrant, Turn
from paribus.bench.harness.workload import Workload
from paribus.engine.core.exceptions import TrainingError
from tests.bench.step.test_step import TINY

WORKLOAD = Workload.parse("bert-tiny", TINY)  # 128 tokens a step


def entries(names):
    return [Entrant(name, WORKLOAD) for name in names]


def pretend(monkeypatch, seconds):
    """Steps take `seconds(name, step)`. The log has a contender's name for each step, and a full stop for its end."""
    log = []

    def take_turns(entry, turns, with_ceiling):
        steps = itertools.count()
        try:
            for count in turns:
                times = [seconds(entry.contender, next(steps)) for _ in range(count)]
                log.append(entry.contender * count)
                yield Turn(times, peak_bytes=3 << 20, matmul_flops=1e9 if with_ceiling else None)
        finally:
            log.append(".")

    monkeypatch.setattr(comparison, "take_turns", take_turns)
    return log


@pytest.mark.parametrize(
    ("apart", "order"),
    [(True, "aaaa.xxxx.yyyy." + "yyyy.xxxx.aaaa."), (False, "aaxxxaa.x.aayyyaa.y." + "xxaaaxx.a.yyaaayy.a.")],
)
def test_contenders_alternate(monkeypatch, apart, order):
    log = pretend(monkeypatch, lambda *_: 1.0)
    compare(entries("a"), entries("xy"), Method(rounds=2, warmup=2, steps=2, apart=apart))
    assert "".join(log) == order


@pytest.mark.parametrize("apart", [True, False])
def test_figures_are_medians_after_the_warm_up(monkeypatch, apart):
    pretend(monkeypatch, lambda name, step: {"a": [99.0, 1.0, 2.0, 50.0], "b": [1.0] * 4, "x": [4.0] * 4}[name][step])
    a, b, x = compare(entries("ab"), entries("x"), Method(rounds=2, warmup=1, steps=3, apart=apart))
    assert (a.tokens_per_s, x.tokens_per_s, x.quartiles, x.peak_mib, x.fill) == (64, 32, (32, 32), 3, 1)
    assert (a.leads, b.leads, x.leads) == ([], [], [2, 4])
    assert x.ceiling_share == pytest.approx(WORKLOAD.flops(WORKLOAD.steps(1))[0] / 4e9)


def test_a_machine_that_slows_down_changes_no_lead(monkeypatch):
    clock = itertools.count()
    pretend(monkeypatch, lambda name, _: {"a": 1, "x": 2, "y": 2}[name] * (1 if next(clock) < 5 else 3))
    _, x, y = compare(entries("a"), entries("xy"), Method(rounds=1, warmup=0, steps=5, apart=False))
    assert x.leads == y.leads == [2]


@pytest.mark.parametrize(("gigabytes", "asked", "apart"), [(24, False, False), (24, True, True), (10, False, True)])
def test_contenders_run_apart_where_memory_is_short(monkeypatch, capsys, gigabytes, asked, apart):
    monkeypatch.setattr(comparison, "total_memory", lambda _: gigabytes << 30)
    workload = Workload.parse("bert-base", ["runtime.device=cpu"])
    assert Method.suited_to(workload, 1, 1, 2, asked).apart == apart
    assert ("one at a time" in capsys.readouterr().err) == (apart and not asked)


def test_ranks_on_a_cpu_share_one_ceiling(monkeypatch):
    pretend(monkeypatch, lambda *_: 1.0)
    one, two = compare(entries("a"), [Entrant("a", WORKLOAD, ranks=2)], Method(1, 0, 2, apart=False))
    assert one.ceiling_share == two.ceiling_share


@pytest.mark.parametrize("apart", [True, False])
def test_a_peer_that_fails_is_left_out_and_a_baseline_is_not(monkeypatch, capsys, apart):
    def seconds(name, step):
        if (name, step) == ("x", 2):
            raise TrainingError("Out of memory.")
        return 1.0

    log, method = pretend(monkeypatch, seconds), Method(rounds=2, warmup=1, steps=3, apart=apart)
    assert [result.contender for result in compare(entries("a"), entries("xy"), method)] == ["a", "y"]
    assert [result.contender for result in compare(entries("a"), entries("x"), method)] == ["a"]
    assert capsys.readouterr().err.count("x mlm 4 × 32 is left out. Out of memory.") == 2
    log.clear()
    with pytest.raises(TrainingError, match="Out of memory"):
        compare(entries("x"), entries("y"), method)
    assert log.count(".") == (1 if apart else 2)
