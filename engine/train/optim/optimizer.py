from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor

from paribus.engine.config.settings import OptimSettings, Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.device.startup import trial_for
from paribus.engine.model.compute import Compute
from paribus.engine.model.shape import Shape
from paribus.engine.train.optim.nvidia import ApexUpdate, apex_problem, build_guide, with_apex
from paribus.kernels.check.oracle import check_op
from paribus.kernels.contract.backend import Backend, Controls, FlatState, Rule

Library = Literal["apex", "torch"]  # the second stands for the backend's own `update`


def pick_library(wanted: Library | Literal["auto"], device: torch.device) -> Library:
    if wanted == "torch":
        return "torch"
    problem = apex_problem() if device.type == "cuda" else "apex needs a GPU"
    if problem and wanted == "apex":
        raise UserError(f"runtime.optimizer=apex, but {problem}. Set it to auto to do without. {build_guide()}")
    return "torch" if problem else "apex"


def pick_optimizer(ops: Backend, shape: Shape, settings: Settings, device: torch.device) -> Library:
    library = pick_library(settings.runtime.optimizer, device)
    if library == "apex" and (fault := check_op("update", with_apex(ops), trial_for(shape, settings, device), "apex")):
        if settings.runtime.optimizer == "apex":
            raise UserError(f"runtime.optimizer=apex, but its update {fault}. Set it to torch, or build apex again.")
        say_aloud(f"The update runs without apex, whose own {fault}.")
        return "torch"
    return library


class Optimizer:
    """Owns the moments and their count, whichever library updates them. So a run can resume with the other."""

    def __init__(self, compute: Compute, settings: OptimSettings, library: Library = "torch") -> None:
        flat, self._compute, self._clip = compute.flat, compute, settings.clip
        masters, copies = flat.masters, None if flat.copies is flat.masters else flat.copies
        means, squares = torch.zeros_like(masters), torch.zeros_like(masters)
        bounds = masters.new_tensor(flat.bounds, dtype=torch.int32)
        self._state = FlatState(masters, flat.grads, means, squares, copies, bounds, flat.bounds[-1])
        self._rule = Rule(settings.betas, settings.eps, settings.weight_decay, settings.name == "lamb")
        self.apex: Callable[[Controls], None] | None = None
        if library == "apex":
            self.apex = ApexUpdate(self._state, self._rule)
        self._betas = masters.new_tensor(settings.betas, dtype=torch.float64)
        self._lr, self._updates = masters.new_zeros([]), masters.new_zeros([], dtype=torch.int64)
        buffers = {"exp_avg": means, "exp_avg_sq": squares}
        self.moments = {f"{name}.{key}": x for key, each in buffers.items() for name, x in flat.by_name(each).items()}

    @property
    def updates(self) -> int:
        """The steps that were not skipped. It waits for the device."""
        return int(self._updates)

    def update(self, lr: float, unscale: Tensor, grad_norm: Tensor, applies: Tensor) -> None:
        """The gradients times `unscale` are the true ones, and `grad_norm` is the norm of those."""
        factor = unscale * (self._clip / (grad_norm + 1e-6)).clamp_(max=1) if self._clip else unscale
        self._updates += applies
        corrections = (1 - self._betas**self._updates).float()
        controls = Controls(self._lr.fill_(lr), factor, corrections, ~applies, self._updates)
        if self.apex:
            self.apex(controls)
        else:
            self._compute.ops.update(self._state, self._rule, controls)

    def restore(self, moments: Mapping[str, Tensor], updates: int) -> None:
        for name, moment in self.moments.items():
            moment.copy_(moments[name])
        self._updates.fill_(updates)
