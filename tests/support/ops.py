"""Run one op on a backend and on the reference in fp64, and compare everything that it returns."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import torch

from paribus.kernels import reference
from paribus.kernels.backend import Norm, Packing
from paribus.kernels.dropout import Dropout, site_key

# The largest error allowed, as a share of the result's largest magnitude. In 16 bits it is two units in the last place.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2 * 2**-10, torch.bfloat16: 2 * 2**-7}


def dropout(rate, site=0):
    return Dropout(rate, site_key(site))


def pack(lengths, device="cpu", keys=None):
    lengths = torch.tensor(lengths)
    if keys is None:
        keys = torch.randint(-(2**63), 2**63 - 1, lengths.shape, generator=torch.Generator().manual_seed(0))
    return Packing(
        offsets=torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int().to(device),
        positions=torch.cat([torch.arange(length) for length in lengths]).int().to(device),
        keys=torch.as_tensor(keys).repeat_interleave(lengths).to(device),
        longest=int(lengths.max()),
    )


class Inputs:
    """Seeded random inputs. With `exact`, the same rounded values in fp64."""

    def __init__(self, dtype, device, exact=False):
        self.rounding, self.device, self.exact = dtype, device, exact
        self.dtype = torch.float64 if exact else dtype
        self.generator = torch.Generator().manual_seed(0)

    def activation(self, *shape, std=1.0, mean=0.0):
        values = torch.randn(shape, generator=self.generator) * std + mean
        return values.to(self.rounding).to(self.device, self.dtype)

    def parameter(self, *shape, std=1.0, mean=0.0):
        values = torch.randn(shape, generator=self.generator) * std + mean
        return values.to(self.device, torch.float64 if self.exact else torch.float32)

    def ids(self, count, limit):
        return torch.randint(limit, (count,), generator=self.generator).int().to(self.device)

    def norm(self, width):
        return Norm(self.parameter(width, std=0.2, mean=1.0), self.parameter(width, std=0.2), 1e-12)

    def packing(self, lengths):
        return pack(lengths, self.device)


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


def flatten(results):
    if isinstance(results, torch.Tensor):
        return [results]
    return [tensor for part in results for tensor in flatten(part)]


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
        return Inputs(self.dtype, self.device)

    def check(self, case):
        """`case(ops, inputs)` returns tensors; they must match the reference's."""
        expected = flatten(case(reference, Inputs(self.dtype, "cpu", exact=True)))
        with poisoned_memory():
            actual = flatten(case(self.ops, self.inputs()))
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert got.is_contiguous()
            assert_near(got, wanted, TOLERANCE[self.dtype], f"result {index}")
        return actual
