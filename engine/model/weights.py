"""A model's weights as a dictionary: their names and shapes, first values and hash."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.shape import Shape
from paribus.kernels import reference

INIT_STD = 0.02


def weight_shapes(shape: Shape, objective: ObjectiveName = "mlm") -> dict[str, torch.Size]:
    with torch.device("meta"):
        model = pretraining_model(shape, objective, Compute(reference, torch.float32))
    return {name: parameter.shape for name, parameter in model.named_parameters()}


def initial_weight(name: str, size: torch.Size, seed: int) -> Tensor:
    """A function of the seed and the name alone, so that no objective, device or other tensor changes it."""
    if name.endswith("bias"):
        return torch.zeros(size)
    if len(size) == 1:
        return torch.ones(size)
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return torch.from_numpy(generator.standard_normal(size, dtype=np.float32)).mul_(INIT_STD)


def initialize(module: nn.Module, seed: int, given: Mapping[str, Tensor]) -> None:
    """Load the `given` weights that the module has a use for, and fresh ones for the rest."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(given[name] if name in given else initial_weight(name, parameter.shape, seed))


def joined(members: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The weights of a classifier from those of its members."""
    return {f"members.{index}.{name}": weight for index, own in enumerate(members) for name, weight in own.items()}


def member_of(weights: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    prefix = f"members.{index}."
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(f"{name}{list(weights[name].shape)}".encode())
        digest.update(weights[name].detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
