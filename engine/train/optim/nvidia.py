"""`FusedAdam` and `FusedLAMB` of NVIDIA's apex, as rules. No other module imports apex."""

import math

import torch

from paribus.engine.config import OptimSettings
from paribus.engine.train.optim.rules import Group


def build_guide() -> str:
    if torch.__version__ >= "2.6":
        return "Build it with its CUDA extension, as https://github.com/NVIDIA/apex#installation says."
    # Its main branch needs torch 2.6, and that branch's instructions build no extension at this tag.
    options = " ".join(f"--config-settings=--build-option=--{name}_ext" for name in ("cpp", "cuda"))
    return (
        f"With the nvcc of CUDA {torch.version.cuda}, in a clone of https://github.com/NVIDIA/apex at tag 25.04, run "
        f"`pip install --no-build-isolation {options} .`"
    )


def apex_problem() -> str | None:
    """Why apex's optimizers cannot be used, or None if they can."""
    try:
        import apex
    except ModuleNotFoundError as error:
        return "apex is not installed" if error.name == "apex" else f"apex cannot be imported ({error})"
    except Exception as error:  # a build for another torch, or PyPI's unrelated `apex`, can raise anything
        return f"apex cannot be imported ({type(error).__name__}: {error})"
    if not hasattr(getattr(apex, "optimizers", None), "FusedLAMB"):
        return "the installed `apex` is not NVIDIA's (the one on PyPI is an unrelated package)"
    from apex.multi_tensor_apply import multi_tensor_applier

    return None if multi_tensor_applier.available else "apex was built without its CUDA extension, or for another torch"


class ApexRule:
    """apex neither unscales nor skips, so it only ever sees finite gradients that are unscaled and clipped."""

    def __init__(self, groups: list[Group], settings: OptimSettings) -> None:
        from apex.optimizers import FusedAdam, FusedLAMB

        self._groups = groups
        parameters = [{"params": group.parameters, "weight_decay": group.weight_decay} for group in groups]
        options = {"betas": settings.betas, "eps": settings.eps, "bias_correction": True, "adam_w_mode": True}
        if settings.name == "lamb":
            self._optimizer = FusedLAMB(parameters, **options, max_grad_norm=math.inf)  # or it would clip again
        else:
            self._optimizer = FusedAdam(parameters, **options)
        for group in groups:
            for parameter, mean, square in zip(group.parameters, group.exp_avgs, group.exp_avg_sqs, strict=True):
                self._optimizer.state[parameter] = {"exp_avg": mean, "exp_avg_sq": square}

    def __call__(self, lr: float, done: int, divisor: float) -> None:
        if divisor != 1:
            torch._foreach_div_([grad for group in self._groups for grad in group.grads], divisor)
        for group in self._optimizer.param_groups:
            group.update(lr=lr, step=done)  # apex adds one to the count before it uses it
        self._optimizer.step()
