"""Run one op on a backend and on the reference in fp64, and compare everything that it returns."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import torch

from paribus.kernels import reference
from paribus.kernels.check.oracle import tensors_in
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.dropout import Dropout, site_key

# The largest error allowed, as a share of the result's largest magnitude. In 16 bits it is two units in the last place.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2 * 2**-10, torch.bfloat16: 2 * 2**-7}


def dropout(rate, site=0):
    return Dropout(rate, site_key(site))


@contextlib.contextmanager
def poisoned_memory():
    """Fill every fresh floating-point buffer with NaN, so that an element that a kernel skips shows."""

    def poisoned(allocate):
        def allocate_nan(*args, **kwargs):
            buffer = allocate(*args, **kwargs)
            return buffer.fill_(torch.nan) if buffer.is_floating_point() else buffer

        return allocate_nan

    with (
        mock.patch("torch.empty", poisoned(torch.empty)),
        mock.patch("torch.empty_like", poisoned(torch.empty_like)),
        mock.patch("torch.Tensor.new_empty", poisoned(torch.Tensor.new_empty)),
    ):
        yield


def assert_near(actual, expected, tolerance, name="result", floor=0.0):
    assert actual.shape == expected.shape, name
    error = (actual.double().cpu() - expected.double().cpu()).abs().max().item()
    limit = tolerance * max(expected.abs().max().item(), floor)
    assert error <= limit, f"{name}: error {error:.3g} is above {limit:.3g}"


@dataclass
class Subject:
    """A backend under test, at one precision."""

    name: str
    ops: object
    dtype: torch.dtype
    device: torch.device

    def inputs(self):
        return Samples(self.dtype, self.device)

    def check(self, case):
        """`case(ops, inputs)` returns tensors; they must match the reference's."""
        expected = tensors_in(case(reference, Samples(self.dtype, "cpu", exact=True)))
        with poisoned_memory():
            actual = list(tensors_in(case(self.ops, self.inputs())))
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert got.is_contiguous()
            assert_near(got, wanted, TOLERANCE[self.dtype], f"result {index}")
        return actual
