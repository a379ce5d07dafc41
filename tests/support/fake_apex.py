"""A stand-in for NVIDIA's apex with the habits that matter to its callers, at tag 25.04 and since.

Both optimizers take their rate and count from tensors, ask a scaler whether to skip and what to divide by, and
overwrite the gradients. FusedAdam counts a step before it has asked. LAMB clips by itself.
"""

import types

import torch


class _Fused(torch.optim.Optimizer):
    def __init__(self, params, lr, betas, eps):
        super().__init__(params, {"lr": torch.tensor(lr), "betas": betas, "eps": eps})
        self._dummy_overflow_buf = torch.tensor([0], dtype=torch.int)

    def _ask(self, scaler):
        self._dummy_overflow_buf.copy_(scaler._check_inf_per_device(self)[self._dummy_overflow_buf.device])
        return scaler._get_scale_async()

    def _count(self, group):
        group["step"] += (self._dummy_overflow_buf != 1).to(torch.int)
        assert (group["step"].dtype, group["lr"].dtype) == (torch.int, torch.float32)

    def _move(self, group, divisor, trusts):
        beta1, beta2 = group["betas"]
        for p in [] if self._dummy_overflow_buf else group["params"]:
            mean = self.state[p]["exp_avg"].mul_(beta1).add_((1 - beta1) * p.grad / divisor)
            square = self.state[p]["exp_avg_sq"].mul_(beta2).add_((1 - beta2) * (p.grad / divisor) ** 2)
            step = int(group["step"])
            adam = mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + group["eps"])
            direction = p.grad.copy_(adam + group["weight_decay"] * p)
            is_trusted = trusts and group["weight_decay"] and p.norm() and direction.norm()
            p.data -= group["lr"] * (p.norm() / direction.norm() if is_trusted else 1) * direction


class FusedAdam(_Fused):
    def __init__(self, params, lr=1e-3, *, bias_correction, betas, eps, adam_w_mode, capturable):
        assert (bias_correction, adam_w_mode, capturable) == (True, True, True)
        super().__init__(params, lr, betas, eps)

    def step(self, grad_scaler):
        for group in self.param_groups:
            self._count(group)
            self._move(group, self._ask(grad_scaler), trusts=False)


class FusedMixedPrecisionLamb(_Fused):
    def __init__(self, params, lr=1e-3, *, bias_correction, betas, eps, adam_w_mode, max_grad_norm=1.0):
        assert (bias_correction, adam_w_mode) == (True, True)
        super().__init__(params, lr, betas, eps)
        self._limit = max_grad_norm

    def step(self, grad_scaler):
        scale = self._ask(grad_scaler)
        norm = torch.cat([p.grad for group in self.param_groups for p in group["params"]]).norm()
        for group in self.param_groups:
            self._count(group)
            self._move(group, scale * max(1.0, norm / (self._limit * scale)), trusts=True)


def modules(built=True):
    """Entries for `sys.modules`."""
    optimizers = types.SimpleNamespace(FusedAdam=FusedAdam, FusedMixedPrecisionLamb=FusedMixedPrecisionLamb)
    apply = types.SimpleNamespace(multi_tensor_applier=types.SimpleNamespace(available=built))
    return {
        "apex": types.SimpleNamespace(optimizers=optimizers),
        "apex.optimizers": optimizers,
        "apex.multi_tensor_apply": apply,
    }
