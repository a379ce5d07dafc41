import numpy as np

from paribus.data.loader.order import subset_rows
from tests.support.corpus import make_corpus


def test_subsets_nest_and_come_from_all_over():
    small, large = (subset_rows(np.arange(count), 1000) for count in (100, 500))
    assert len(set(large)) == 500
    assert set(small) < set(large)
    assert np.bincount(small // 250).min() > 10


def test_a_subset_of_sequences_is_those_rows_under_its_own_fingerprint(tmp_path):
    whole = make_corpus(tmp_path).sequences("train", 32)
    subset = whole.subset(20, subset_rows)
    assert [text.tolist() for text in subset] == [whole[row].tolist() for row in subset_rows(np.arange(20), len(whole))]
    assert len({whole.fingerprint, subset.fingerprint, whole.subset(21, subset_rows).fingerprint}) == 3
    assert whole.subset(len(whole), subset_rows) is whole
