"""A model's parameters as views of one buffer, and their gradients and 16-bit copies as views of two more.

    | the dense layers' matrices, last layer first | other matrices | vectors |

Backward finishes the first part from left to right, so ranks can reduce it meanwhile. The gaps hold zeros for good.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from paribus.kernels.contract.backend import ALIGNMENT, CHUNK, round_up


class Absent(nn.Parameter):
    """A bias that the model does not have. It gets a place, which holds zeros for good, and is then no parameter.

    So the fused ops need no variants without biases. They are bound by memory, and adding zeros costs them nothing.
    """


class Flat:
    def __init__(self, model: nn.Module, dense: Sequence[Tensor], dtype: torch.dtype) -> None:
        """Points the parameters at their new places, which hold no values yet."""
        self._named: dict[str, Tensor] = dict(model.named_parameters())
        self._dtype, self._starts, self.bounds = dtype, dict[Tensor, int](), [0]
        matrices = [*reversed(dense), *(each for each in self._named.values() if each.ndim > 1)]
        for matrix in dict.fromkeys(matrices):
            self._starts[matrix] = CHUNK * self.bounds[-1]
            self.bounds.append(self.bounds[-1] + round_up(_padded_shape(matrix).numel(), CHUNK) // CHUNK)
        self.dense_end = CHUNK * self.bounds[len(dense)]

        end, owner = CHUNK * self.bounds[-1], None
        for name, vector in self._named.items():
            if vector.ndim == 1:
                # The vectors of one block's layers lie side by side, so that one launch can sum their gradients.
                owner, previous = name.split(".")[:-2], owner
                self._starts[vector] = end if owner == previous else round_up(end, ALIGNMENT)
                end = self._starts[vector] + len(vector)

        self.masters = matrices[0].new_zeros(round_up(end, CHUNK))
        for parameter in self._starts:
            parameter.data = self.view(self.masters, parameter)

        self._absent = [name for name, each in self._named.items() if isinstance(each, Absent)]
        self._is_absent = torch.zeros_like(self.masters[CHUNK * self.bounds[-1] :], dtype=torch.bool)
        for name in self._absent:
            path, _, key = name.rpartition(".")
            module, bias = model.get_submodule(path), self._named.pop(name)
            vars(module)[key] = module._parameters.pop(key)
            self._is_absent[self._starts[bias] - CHUNK * self.bounds[-1] :][: len(bias)] = True

    @cached_property
    def copies(self) -> Tensor:
        """In the compute dtype, so in fp32 the masters themselves. Made on first use, and kept fresh by the update."""
        return self.masters.to(self._dtype)

    @cached_property
    def grads(self) -> Tensor:
        grads = torch.zeros_like(self.masters)
        for parameter in self._starts:
            parameter.grad = self.view(grads, parameter)
        return grads

    def clear_absent(self) -> None:
        """Backward leaves gradients for absent biases too."""
        if self._absent:
            self.grads[CHUNK * self.bounds[-1] :].masked_fill_(self._is_absent, 0)

    def view(self, buffer: Tensor, parameter: Tensor, padded: bool = False) -> Tensor:
        """A parameter's part of any buffer of this layout. Only a matrix, or a block's last vector, can be `padded`."""
        shape, start = _padded_shape(parameter) if padded else parameter.shape, self._starts[parameter]
        return buffer[start : start + shape.numel()].view(shape)

    def by_name(self, buffer: Tensor) -> dict[str, Tensor]:
        return {name: self.view(buffer, parameter) for name, parameter in self._named.items()}

    def grads_between(self, first: Tensor, last: Tensor) -> Tensor:
        """Of the parameters that lie from `first` to `last`, as one vector."""
        return self.grads[self._starts[first] : self.end_of(last)]

    def end_of(self, parameter: Tensor) -> int:
        return self._starts[parameter] + parameter.numel()


def _padded_shape(parameter: Tensor) -> torch.Size:
    return torch.Size([round_up(len(parameter), ALIGNMENT), *parameter.shape[1:]])
