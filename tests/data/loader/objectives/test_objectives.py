import re

import numpy as np
import pytest

from paribus.data.corpus.sequences import MAX_SEQ_LEN
from paribus.data.loader.batches import make_batch
from paribus.data.loader.objectives import OBJECTIVES
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.packed import Packed
from paribus.data.tokenizer.vocabulary import Vocabulary
from tests.support.runs import ROOT

UNK, CLS, SEP, MASK, LATE_SPECIAL = 1, 2, 3, 4, 999
VOCABULARY = Vocabulary(1000, CLS, SEP, MASK, frozenset({0, UNK, LATE_SPECIAL}))


def texts(*lengths):
    return [5 + np.arange(length) % 900 for length in lengths]


def test_l2r_predicts_the_next_token_of_the_same_sequence():
    batch = make_batch(texts(2, 1), VOCABULARY, "l2r")
    assert batch.tokens.tolist() == [CLS, 5, 6, SEP, CLS, 5, SEP]
    assert batch.target_rows.tolist() == [0, 1, 2, 4, 5]
    assert batch.targets.tolist() == [5, 6, SEP, 5, SEP]


def test_r2l_predicts_the_previous_token_with_text_and_positions_unchanged():
    batch = make_batch(texts(2, 1), VOCABULARY, "r2l")
    assert batch.tokens.tolist() == [CLS, 5, 6, SEP, CLS, 5, SEP]
    assert batch.positions.tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert batch.target_rows.tolist() == [1, 2, 3, 5, 6]
    assert batch.targets.tolist() == [CLS, 5, 6, CLS, 5]


def test_mlm_masks_15_percent_of_each_sequence_and_at_least_one():
    batch = make_batch(texts(1, 3, 10, 100, 510, MAX_SEQ_LEN - 2), VOCABULARY, "mlm")
    assert np.diff(np.searchsorted(batch.target_rows, batch.cu_seqlens)).tolist() == [1, 1, 2, 15, 77, 9830]


def test_mlm_statistics():
    sample = texts(*[100] * 4000)
    batch, original = (make_batch(sample, VOCABULARY, objective) for objective in ("mlm", "l2r"))
    shown = batch.tokens[batch.target_rows]
    assert np.array_equal(batch.targets, original.tokens[batch.target_rows])
    assert np.array_equal(np.delete(batch.tokens, batch.target_rows), np.delete(original.tokens, batch.target_rows))
    assert np.mean(shown == MASK) == pytest.approx(0.8, abs=0.006)
    assert np.mean(shown == batch.targets) == pytest.approx(0.1, abs=0.005)
    random = set(shown[(shown != MASK) & (shown != batch.targets)].tolist())
    assert len(random) > 980
    assert not random & {0, UNK, CLS, SEP, LATE_SPECIAL}
    by_position = np.bincount(batch.positions[batch.target_rows], minlength=102) / 4000
    assert by_position[0] == by_position[101] == 0
    assert np.abs(by_position[1:101] - 0.15).max() < 0.025


def test_mlm_never_targets_a_special_token():
    sample = [np.array([UNK, UNK]), np.array([UNK, 7, LATE_SPECIAL])] * 50
    batch = make_batch(sample, VOCABULARY, "mlm")
    assert batch.targets.tolist() == [7] * 50
    text = Packed(make_batch(sample, VOCABULARY, "l2r").tokens, batch.cu_seqlens, batch.keys, VOCABULARY)
    assert OBJECTIVES["mlm"].count_targets(text, Masking()) == 50


def test_masks_are_fresh_for_each_seed_and_sample():
    masks = [
        tuple(make_batch(texts(200), VOCABULARY, "mlm", seed=seed, samples=np.array([sample])).target_rows)
        for seed in (0, 1)
        for sample in (0, 1, 2**32)
    ]
    assert len(set(masks)) == 6


def test_mntp_hides_what_mlm_hides_and_predicts_it_from_the_position_before():
    masked, shifted = (make_batch(texts(1, 40, 7), VOCABULARY, objective) for objective in ("mlm", "mntp"))
    assert np.array_equal(shifted.tokens, masked.tokens)
    assert np.array_equal(shifted.targets, masked.targets)
    assert np.array_equal(shifted.positions[shifted.target_rows], masked.positions[masked.target_rows] - 1)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_target_is_the_token_at_the_stated_offset(name):
    batch, original = (make_batch(texts(1, 40, 7), VOCABULARY, objective) for objective in (name, "l2r"))
    assert np.array_equal(batch.targets, original.tokens[batch.target_rows + OBJECTIVES[name].offset])


def test_no_source_compares_an_objectives_name():
    compared = re.compile(rf"""[=!]= "({"|".join(OBJECTIVES)})"|"({"|".join(OBJECTIVES)})" [=!]=""")
    sources = [path for top in ("bench", "data", "engine") for path in (ROOT / top).rglob("*.py")]
    assert [path.name for path in sources if compared.search(path.read_text(encoding="utf-8"))] == []
