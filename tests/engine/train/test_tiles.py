"""The choice of attention's tiles, on a card that only lists its launches and whose clock the tests set."""

from dataclasses import replace

import pytest
import torch

from paribus.engine.config import Settings, updated
from paribus.engine.model.shape import Shape
from paribus.engine.train import startup, tiles
from paribus.engine.train.run import Run
from paribus.engine.train.startup import Findings
from paribus.kernels import triton as ops
from paribus.kernels.backend import Mask
from paribus.kernels.check import Trial
from paribus.kernels.triton import runtime, tuning
from paribus.kernels.triton.offline import listed_launches
from tests.support.cards import pretend_card
from tests.support.runs import run_here

TRIAL = Trial(torch.device("meta"), torch.float16, 64, 1, 256, 100, Mask.CAUSAL, 0.1, 0.1)
DEFAULT, FAST = ("64x64w4s1", "64x32w4s1", "64x32w4s1"), ("128x64w8s1", "64x32w4s1", "32x32w4s1")


class Volta:
    """A card on which a launch takes a second, unless `costs` has its kernel and tile."""

    def __init__(self):
        self.costs, self.launched, self.checked, self.fault = {}, [], [], None

    def launch(self, kernel, arguments):
        self.launched.append((kernel, arguments["QUERIES"], arguments["KEYS"]))
        if self.costs.get(self.launched[-1]) == "fails":
            raise RuntimeError("out of resources")

    def seconds(self, work, _):
        self.launched.clear()
        work()
        return sum(self.costs.get(launch, 1.0) for launch in self.launched)

    def check(self, op, tiled, trial):
        self.checked.append(tiled.attention.keywords["tiles"])
        return self.fault


@pytest.fixture
def card(monkeypatch, tmp_path):
    card = Volta()
    card.costs = {("attention_kernel", 128, 64): 0.5, ("attention_key_value_grad_kernel", 32, 32): 0.9}
    card.costs["attention_query_grad_kernel", 32, 32] = 0.99  # within the margin
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(runtime, "TRITON", (3, 1))
    monkeypatch.setattr(tuning, "_TOKENS", 64)
    monkeypatch.setattr(tiles, "seconds", card.seconds)
    monkeypatch.setattr(tiles, "check_op", card.check)
    with listed_launches(70, card.launch):
        yield card


def choose(given=None, trial=TRIAL):
    return tiles.choose_tiles(ops, trial, 32, given)


def test_each_kernel_gets_its_fastest_tile_and_the_choice_is_checked(card):
    assert choose() == FAST
    assert card.checked == [FAST]


def test_later_runs_repeat_the_first_choice_under_any_mask(card):
    choose()
    card.costs, card.launched = {}, []
    assert choose(trial=replace(TRIAL, mask=Mask.BIDIRECTIONAL)) == FAST
    assert card.launched == []


def test_a_choice_needs_no_cache(card, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    assert choose() == FAST


def test_given_tiles_stay_unless_they_are_another_cards(card):
    assert choose(DEFAULT) == DEFAULT
    assert card.launched == []
    assert choose(("64x32w4s3", "64x32w4s3", "64x32w4s2")) == choose(("64x64w4s1",)) == FAST


def test_tiles_that_fail_or_give_wrong_numbers_are_not_taken(card):
    card.costs["attention_kernel", 128, 64] = "fails"
    assert choose() == (DEFAULT[0], *FAST[1:])
    card.fault = "gives wrong numbers"
    assert choose() == choose(FAST) == DEFAULT


def test_with_one_tiling_nothing_is_timed(card):
    assert choose(trial=replace(TRIAL, dtype=torch.float32)) == ("32x16w4s1", "16x16w4s1", "16x16w4s1")
    assert card.launched == []


def test_a_choice_reaches_the_launches(card):
    tuning.sample_work(TRIAL, 32)(startup.with_attention(ops, "fused", FAST))
    assert [launch[1:] for launch in card.launched[:3]] == [(128, 64), (64, 32), (32, 32)]


@pytest.mark.parametrize(
    ("device", "findings", "values", "picks"),
    [
        ("cuda", Findings(), {}, True),
        ("cpu", Findings(), {}, False),
        ("cuda", Findings(), {"train.attention": "sdpa"}, False),
        ("cuda", Findings(), {"runtime.backend": "reference"}, False),
        ("cuda", Findings(slow_attention="it has no tensor cores"), {}, False),
        ("cuda", Findings(faults={"attention": "is wrong"}), {}, False),
    ],
)
def test_only_a_sound_fused_attention_on_a_card_is_tuned(device, findings, values, picks, monkeypatch):
    pretend_card(monkeypatch, (8, 0))
    monkeypatch.setattr(tiles, "choose_tiles", lambda *_: FAST)
    picked = startup.pick_tiles(ops, findings, Shape(100), updated(Settings(), values), torch.device(device))
    assert picked == (FAST if picks else None)


def test_a_run_records_its_tiles_and_resumes_on_them(corpus, tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(startup, "with_attention", lambda ops, _, tiles: used.append(tiles) or ops)
    for fastest in (FAST, DEFAULT):
        monkeypatch.setattr(startup, "pick_tiles", lambda *given, own=fastest: given[3].runtime.tiles or own)
        run_here(corpus, tmp_path, runtime__time_limit=1e-9)
    assert used == [launch.runtime.tiles for launch in Run(tmp_path).record().launches] == [FAST, FAST]
