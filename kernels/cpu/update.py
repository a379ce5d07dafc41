import torch
from torch import Tensor

from paribus.kernels.contract.backend import CHUNK, Controls, FlatState, Rule
from paribus.kernels.cpu.native import run


def gradient_norm(grads: Tensor) -> Tensor:
    return torch.tensor(run("sum_of_squares", grads) ** 0.5, dtype=torch.float32)


def update(state: FlatState, rule: Rule, controls: Controls) -> None:
    if not controls.skips:
        numbers = *rule.betas, rule.eps, rule.weight_decay, controls.lr.item(), controls.factor.item()
        trusts = rule.is_lamb and rule.weight_decay > 0
        run("update", *state[:6], CHUNK, (*numbers, *controls.corrections.tolist()), trusts)
