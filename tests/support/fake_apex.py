"""A stand-in for NVIDIA's apex with the habits that matter to its callers, at tag 25.04 and since.

It counts steps by group, neither unscales nor skips, and its LAMB clips by itself and overwrites the gradients.
"""

import types

import torch


class _Fused(torch.optim.Optimizer):
    def zero_grad(self):
        raise AssertionError("apex's zero_grad takes no argument, and is never needed")

    def _directions(self, divisor=1.0):
        for group in self.param_groups:
            group["step"] = step = group.get("step", 0) + 1
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                assert p.dtype == torch.float32
                state = self.state[p] = self.state[p] or {"exp_avg": p * 0, "exp_avg_sq": p * 0}
                mean = state["exp_avg"].copy_(beta1 * state["exp_avg"] + (1 - beta1) * p.grad / divisor)
                square = state["exp_avg_sq"].copy_(beta2 * state["exp_avg_sq"] + (1 - beta2) * (p.grad / divisor) ** 2)
                adam = mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + group["eps"])
                yield group, p, adam + group["weight_decay"] * p


class FusedAdam(_Fused):
    def __init__(self, params, lr=1e-3, bias_correction=True, betas=(0.9, 0.999), eps=1e-8, adam_w_mode=True):
        assert bias_correction
        assert adam_w_mode
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.0})

    def step(self):
        for group, p, direction in self._directions():
            p.data -= group["lr"] * direction


class FusedLAMB(_Fused):
    def __init__(
        self, params, lr=1e-3, bias_correction=True, betas=(0.9, 0.999), eps=1e-6, adam_w_mode=True, max_grad_norm=1.0
    ):
        assert bias_correction
        assert adam_w_mode
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.01, "limit": max_grad_norm})

    def step(self):
        norm = torch.cat([p.grad.flatten() for group in self.param_groups for p in group["params"]]).norm().item()
        for group, p, direction in self._directions(max(1.0, norm / self.defaults["limit"])):
            trusted = group["weight_decay"] and p.norm() and direction.norm()
            p.grad.copy_(direction)
            p.data -= group["lr"] * (p.norm() / direction.norm() if trusted else 1) * direction


def modules(built=True):
    """Entries for `sys.modules`."""
    optimizers = types.SimpleNamespace(FusedAdam=FusedAdam, FusedLAMB=FusedLAMB)
    apply = types.SimpleNamespace(multi_tensor_applier=types.SimpleNamespace(available=built))
    return {
        "apex": types.SimpleNamespace(optimizers=optimizers),
        "apex.optimizers": optimizers,
        "apex.multi_tensor_apply": apply,
    }
