"""Update rules in torch. A rule owns no state, so any rule can continue from where another stopped."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from paribus.engine.config import OptimSettings


@dataclass(frozen=True)
class Group:
    """Parameters with one weight decay, and their moments."""

    parameters: list[Tensor]
    exp_avgs: list[Tensor]
    exp_avg_sqs: list[Tensor]
    weight_decay: float

    @property
    def grads(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]


class Rule(Protocol):
    def __call__(self, lr: float, done: int, divisor: float) -> None:
        """Make the update after `done` earlier ones, from the gradients divided by `divisor`. May overwrite them."""


@dataclass(frozen=True)
class AdamW:
    groups: list[Group]
    settings: OptimSettings

    def __call__(self, lr: float, done: int, divisor: float) -> None:
        for group in self.groups:
            like = group.parameters[0]
            adamw(
                group.parameters,
                group.grads,
                group.exp_avgs,
                group.exp_avg_sqs,
                [],
                list(like.new_full([len(group.parameters)], done).unbind()),
                fused=True,
                grad_scale=like.new_full([], divisor),
                amsgrad=False,
                beta1=self.settings.betas[0],
                beta2=self.settings.betas[1],
                lr=lr,
                weight_decay=group.weight_decay,
                eps=self.settings.eps,
                maximize=False,
            )


@dataclass(frozen=True)
class Lamb:
    """You et al. (2020), as apex has it: tensors without weight decay get no trust ratio."""

    groups: list[Group]
    settings: OptimSettings

    def __call__(self, lr: float, done: int, divisor: float) -> None:
        beta1, beta2 = self.settings.betas
        correction1, correction2 = 1 - beta1 ** (done + 1), 1 - beta2 ** (done + 1)
        for group in self.groups:
            for weight, grad, mean, square in zip(
                group.parameters, group.grads, group.exp_avgs, group.exp_avg_sqs, strict=True
            ):
                grad.div_(divisor)
                mean.lerp_(grad, 1 - beta1)
                square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
                update = (mean / correction1).div_((square / correction2).sqrt_().add_(self.settings.eps))
                if group.weight_decay:
                    update.add_(weight, alpha=group.weight_decay)
                    weight_norm, update_norm = weight.norm(), update.norm()
                    update.mul_(torch.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0))
                weight.sub_(update, alpha=lr)
