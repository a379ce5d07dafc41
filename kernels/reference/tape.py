from collections.abc import Callable

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Tape:
    """One call of `function` on widened inputs, recorded by autograd."""

    def __init__(self, function: Callable[..., Tensor], *inputs: Tensor) -> None:
        self._dtypes = [x.dtype for x in inputs]
        self._inputs = [widen(x.detach()).requires_grad_() for x in inputs]
        with torch.enable_grad():
            self._output = function(*self._inputs)

    def output(self, dtype: torch.dtype) -> Tensor:
        return self._output.detach().to(dtype)

    def grads(self, grad: Tensor) -> list[Tensor]:
        """The gradient of each input, in that input's dtype and in its own memory."""
        grads = torch.autograd.grad(self._output, self._inputs, widen(grad))
        return [grad.to(dtype, copy=True) for grad, dtype in zip(grads, self._dtypes, strict=True)]
