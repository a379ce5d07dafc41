import torch
from torch import Tensor

from paribus.kernels.contract.backend import CHUNK, Controls, FlatState, Rule


def gradient_norm(grads: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(grads, dtype=torch.float64)
    return norm.float()


def _matrix_norms(chunks: Tensor, bounds: Tensor) -> Tensor:
    return torch.segment_reduce(chunks.square().sum(1).double(), "sum", offsets=bounds).sqrt()


def update(state: FlatState, rule: Rule, controls: Controls) -> None:
    if controls.skips:
        return
    (beta1, beta2), (correction1, correction2) = rule.betas, controls.corrections
    grads = state.grads * controls.factor
    state.means.lerp_(grads, 1 - beta1)
    state.squares.lerp_(grads.square_(), 1 - beta2)
    direction = (state.means / correction1).div_((state.squares / correction2).sqrt_().add_(rule.eps))
    matrices, theirs = (x.view(-1, CHUNK)[: state.decayed] for x in (state.masters, direction))
    theirs.add_(matrices, alpha=rule.weight_decay)
    if rule.is_lamb and rule.weight_decay:
        norms, their_norms = _matrix_norms(matrices, state.bounds), _matrix_norms(theirs, state.bounds)
        trust = torch.where((norms > 0) & (their_norms > 0), norms / their_norms, 1.0)
        theirs *= trust.repeat_interleave(state.bounds.diff())[:, None]
    state.masters.sub_(direction.mul_(controls.lr))
    if state.copies is not None:
        state.copies.copy_(state.masters)
