from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from paribus.engine.config import OptimSettings
from paribus.engine.errors import UserError
from paribus.engine.train.optim.nvidia import ApexRule, apex_problem, build_guide
from paribus.engine.train.optim.rules import AdamW, Group, Lamb, Rule

Library = Literal["apex", "torch"]

_MOMENTS = ("exp_avg", "exp_avg_sq")


def pick_library(wanted: Library | Literal["auto"], device: torch.device) -> Library:
    if wanted == "torch":
        return "torch"
    problem = apex_problem() if device.type == "cuda" else "apex needs a GPU"
    if problem and wanted == "apex":
        raise UserError(f"runtime.optimizer=apex, but {problem}. Set it to auto to do without. {build_guide()}")
    return "torch" if problem else "apex"


class Optimizer:
    """Holds the moments by parameter name, whichever library updates them."""

    def __init__(self, module: nn.Module, settings: OptimSettings, library: Library = "torch") -> None:
        named: dict[str, Tensor] = dict(module.named_parameters())
        self.moments = {
            f"{name}.{moment}": torch.zeros_like(parameter) for name, parameter in named.items() for moment in _MOMENTS
        }
        self.updates = 0
        self._clip = settings.clip

        groups = []
        for is_matrix, decay in [(True, settings.weight_decay), (False, 0.0)]:  # vectors are biases and norms
            if names := [name for name, parameter in named.items() if (parameter.ndim > 1) == is_matrix]:
                means, squares = ([self.moments[f"{name}.{moment}"] for name in names] for moment in _MOMENTS)
                groups.append(Group([named[name] for name in names], means, squares, decay))
        rule = ApexRule if library == "apex" else Lamb if settings.name == "lamb" else AdamW
        self._rule: Rule = rule(groups, settings)

    @torch.no_grad()
    def update(self, lr: float, loss_scale: float, grad_norm: float) -> None:
        """One update from gradients that carry `loss_scale`. `grad_norm` is their norm without it, and finite."""
        excess = max(1.0, (grad_norm + 1e-6) / self._clip) if self._clip else 1.0
        self._rule(lr, self.updates, loss_scale * excess)
        self.updates += 1

    def restore(self, moments: Mapping[str, Tensor], updates: int) -> None:
        for name, moment in self.moments.items():
            moment.copy_(moments[name])
        self.updates = updates
