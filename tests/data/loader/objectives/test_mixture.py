import numpy as np
import pytest

from paribus.data.loader.batches import make_batch
from paribus.data.loader.objectives import objective_named
from paribus.engine.config.recipe import load_settings
from tests.support.models import VOCABULARY, random_batch


def test_sequences_are_dealt_by_weight_and_by_their_sample_number_alone():
    name = "{mntp: 12, l2r: 3, r2l: 1}"
    prefixes = random_batch(name, [5] * 4000).prefixes
    assert [np.mean(prefixes == prefix) for prefix in (7, 1, -1)] == pytest.approx([12 / 16, 3 / 16, 1 / 16], abs=0.02)
    some = np.arange(50, 0, -1) * 7
    assert make_batch([np.full(5, 9)] * 50, VOCABULARY, name, samples=some).prefixes.tolist() == prefixes[some].tolist()


@pytest.mark.parametrize(
    ("name", "used_as"), [("{l2r: 9, mntp: 1}", "mntp"), ("{mlm: 2, mntp: 1}", "mlm"), ("{r2l: 2, l2r: 1}", "r2l")]
)
def test_the_model_is_used_as_its_heaviest_part_that_sees_both_ways(name, used_as):
    ours, part = objective_named(name), objective_named(used_as)
    assert (ours.attention, ours.offset, ours.fills_masks) == (part.attention, part.offset, part.fills_masks)


def test_its_attention_costs_what_that_of_its_parts_does():
    assert objective_named("{mntp: 3, l2r: 1}").visible_pairs == 7 / 8


@pytest.mark.parametrize(
    "written", ["{mntp: 15, l2r: 1}", "{L2R: 1.0, MNTP: 15}", "\n  mntp: 15\n  l2r: 1", '{"mntp": 1.5e1, "l2r": 1}']
)
def test_a_mixture_has_one_spelling(written, tmp_path):
    (tmp_path / "recipe.yaml").write_text(f"objective: {written}\n")
    assert load_settings(str(tmp_path / "recipe.yaml")).objective == "{mntp: 15, l2r: 1}"
    assert load_settings("bert-tiny", ["objective={l2r:1,mntp:15}"]).objective == "{mntp: 15, l2r: 1}"
    assert load_settings("bert-tiny", ["objective={l2r: 2}"]).objective == "l2r"
