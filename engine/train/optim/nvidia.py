"""The update by NVIDIA's apex, in the forms that never wait for the device. No other module imports apex."""

import math
from itertools import pairwise
from types import SimpleNamespace

import torch

from paribus.kernels.contract.backend import CHUNK, Backend, Controls, FlatState, Rule, replace_ops

_LONGEST = 2**30 // CHUNK  # apex counts a tensor's elements in 32 bits


def build_guide() -> str:
    if torch.__version__ >= "2.6":
        return "Build it with its CUDA extension, as https://github.com/NVIDIA/apex#installation says."
    # Its main branch needs torch 2.6, and that branch's instructions build no extension at this tag.
    options = " ".join(f"--config-settings=--build-option=--{name}_ext" for name in ("cpp", "cuda"))
    return (
        f"With the nvcc of CUDA {torch.version.cuda}, in a clone of https://github.com/NVIDIA/apex at tag 25.04, run "
        f"`pip install 'pip>=23.1' 'setuptools>=70.1' && pip install --no-build-isolation {options} .`"
    )


def apex_problem() -> str | None:
    """Why apex's optimizers cannot be used, or None if they can."""
    try:
        import apex
    except ModuleNotFoundError as error:
        return "apex is not installed" if error.name == "apex" else f"apex cannot be imported ({error})"
    except Exception as error:  # a build for another torch, or PyPI's unrelated `apex`, can raise anything
        return f"apex cannot be imported ({type(error).__name__}: {error})"
    if not hasattr(getattr(apex, "optimizers", None), "FusedAdam"):
        return "the installed `apex` is not NVIDIA's (the one on PyPI is an unrelated package)"
    from apex.multi_tensor_apply import multi_tensor_applier

    return None if multi_tensor_applier.available else "apex was built without its CUDA extension, or for another torch"


class ApexUpdate:
    """The capturable `FusedAdam`, or `FusedMixedPrecisionLamb`, which is `FusedLAMB` with its scalars on the device."""

    def __init__(self, state: FlatState, rule: Rule) -> None:
        from apex.optimizers import FusedAdam, FusedMixedPrecisionLamb

        bounds = state.bounds.tolist() if rule.is_lamb else [*range(0, state.decayed, _LONGEST), state.decayed]
        spans = [slice(CHUNK * start, CHUNK * end) for start, end in pairwise([*bounds, len(state.masters) // CHUNK])]
        *matrices, vectors = parts = [state.masters[span] for span in spans]
        groups = [{"params": matrices, "weight_decay": rule.weight_decay}, {"params": [vectors], "weight_decay": 0.0}]
        options = {"betas": rule.betas, "eps": rule.eps, "bias_correction": True, "adam_w_mode": True}
        if rule.is_lamb:
            self._optimizer = FusedMixedPrecisionLamb(groups, **options, max_grad_norm=math.inf)  # or it would clip
        else:
            self._optimizer = FusedAdam(groups, **options, capturable=True)
        for part, span in zip(parts, spans, strict=True):
            part.grad = state.grads[span]
            self._optimizer.state[part] = {"exp_avg": state.means[span], "exp_avg_sq": state.squares[span]}
        self._state = state

    def __call__(self, controls: Controls) -> None:
        """It may overwrite the gradients."""
        # apex adds one to its count unless this flag is set, and FusedAdam looks while it is still the last step's.
        self._optimizer._dummy_overflow_buf.zero_()
        for group in self._optimizer.param_groups:
            group.update(lr=controls.lr, step=(controls.updates - 1).int().view(1))
        scaler = SimpleNamespace(  # all that apex asks of a `GradScaler`
            _check_inf_per_device=lambda _: {controls.skips.device: controls.skips.float().view(1)},
            _get_scale_async=lambda: controls.factor.reciprocal().view(1),
        )
        self._optimizer.step(grad_scaler=scaler)
        if self._state.copies is not None:
            self._state.copies.copy_(self._state.masters)


def with_apex(ops: Backend) -> Backend:
    """For checking it. It sets apex up anew for each update, which a run does once."""
    return replace_ops(ops, update=lambda state, rule, controls: ApexUpdate(state, rule)(controls))
