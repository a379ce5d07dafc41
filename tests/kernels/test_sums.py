import pytest

from paribus.kernels.contract.backend import Sums


def sums(*shapes):
    def case(ops, inputs):
        whole = inputs.parameter(16 + sum(width for _, width in shapes))
        ops.add_sums([Sums(inputs.parameter(*shape)) for shape in shapes], whole[8:-8])
        return whole

    return case


@pytest.mark.parametrize(
    "shapes", [[(1, 1)], [(70, 33), (1, 100)], [(3, 64), (130, 1), (9, 1040)], [(5, 96), (67, 96), (2, 48), (1, 97)]]
)
def test_matches_reference(subject, shapes):
    subject.check(sums(*shapes))
