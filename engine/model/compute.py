import torch
from torch import Tensor, nn

from paribus.kernels.backend import Backend


class Compute:
    """How models run: a backend, a dtype, and the copies in that dtype of their fp32 parameters."""

    def __init__(self, ops: Backend, dtype: torch.dtype) -> None:
        self.ops = ops
        self.dtype = dtype
        self._copies: dict[nn.Parameter, Tensor] = {}

    def cast(self, parameter: nn.Parameter, align: int = 1) -> Tensor:
        """The working copy of `parameter`. In 16 bits, rows of zeros bring its length to a multiple of `align`."""
        if self.dtype == parameter.dtype:
            return parameter.detach()
        if parameter not in self._copies:
            rows = -(-len(parameter) // align) * align
            copy = self._copies[parameter] = parameter.new_zeros((rows, *parameter.shape[1:]), dtype=self.dtype)
            copy[: len(parameter)] = parameter.detach()
        return self._copies[parameter]

    @torch.no_grad()
    def refresh(self) -> None:
        """Call after any change to the parameters."""
        if self._copies:
            copies = [copy[: len(parameter)] for parameter, copy in self._copies.items()]
            torch._foreach_copy_(copies, list(self._copies))
