"""Seeded random arguments for the ops, for checks, benchmarks and tests."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from paribus.kernels.contract.backend import CHUNK, Controls, FlatState, Norm, Packing, Rule


def pack(lengths: Sequence[int], device: torch.device | str = "cpu", keys: Sequence[int] | None = None) -> Packing:
    counts = torch.tensor(lengths)
    if keys is None:
        keys = torch.randint(-(2**63), 2**63 - 1, counts.shape, generator=torch.Generator().manual_seed(0)).tolist()
    return Packing(
        cu_seqlens=torch.cat([counts.new_zeros(1), counts.cumsum(0)]).int().to(device),
        positions=torch.cat([torch.arange(length) for length in lengths]).int().to(device),
        keys=torch.tensor(keys).repeat_interleave(counts).to(device),
        max_seqlen=max(lengths),
        seed=keys[0],
    )


class Samples:
    """With `exact`, the same rounded values come in fp64, for the reference."""

    def __init__(self, dtype: torch.dtype, device: torch.device | str, exact: bool = False) -> None:
        self.rounding, self.device, self.exact = dtype, device, exact
        self.dtype = torch.float64 if exact else dtype
        self.generator = torch.Generator().manual_seed(0)

    def activation(self, *shape: int, std: float = 1.0, mean: float = 0.0) -> Tensor:
        values = torch.randn(shape, generator=self.generator) * std + mean
        return values.to(self.rounding).to(self.device, self.dtype)

    def parameter(self, *shape: int, std: float = 1.0, mean: float = 0.0) -> Tensor:
        values = torch.randn(shape, generator=self.generator) * std + mean
        return values.to(self.device, torch.float64 if self.exact else torch.float32)

    def ids(self, count: int, limit: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self.generator).int().to(self.device)

    def norm(self, width: int) -> Norm:
        return Norm(self.parameter(width, std=0.2, mean=1.0), self.parameter(width, std=0.2), 1e-12)

    def turns(self, positions: int, size: int) -> Tensor:
        """A table for `rotary`, of angles that have nothing in common."""
        angles = torch.randn((positions, size // 2), generator=self.generator) * 3
        table = torch.cat([angles.cos(), angles.sin()], 1)
        return table.to(self.device, torch.float64 if self.exact else torch.float32)

    def packing(self, lengths: Sequence[int]) -> Packing:
        return pack(lengths, self.device)

    def scalar(self, value: float) -> Tensor:
        return self.parameter(std=0.0, mean=value)

    def flat_state(self, matrices: Sequence[int], vectors: int = 1) -> FlatState:
        """The sizes are in chunks."""
        bounds = [0, *accumulate(matrices)]
        masters, grads, means, roots = (self.parameter(CHUNK * (bounds[-1] + vectors)) for _ in range(4))
        copies = None if self.rounding == torch.float32 else masters.to(self.dtype, copy=True)
        starts = torch.tensor(bounds, dtype=torch.int32, device=self.device)
        return FlatState(masters, grads, means, roots.square_(), copies, starts, bounds[-1])

    def controls(self, rule: Rule, updates: int = 3, lr: float = 0.5, skips: bool = False) -> Controls:
        corrections = torch.stack([self.scalar(1 - beta**updates) for beta in rule.betas])
        flag, count = (torch.tensor(value, device=self.device) for value in (skips, updates))
        return Controls(self.scalar(lr), self.scalar(0.7), corrections, flag, count)
