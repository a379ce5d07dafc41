from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn

from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.flat import Flat
from paribus.engine.model.inputs import Inputs
from paribus.engine.model.layers import Dense


class Trainable(nn.Module, ABC):
    """A whole model. Backward is written by hand, and puts each gradient straight into its place in `compute.flat`."""

    def lay_out(self, compute: Compute) -> None:
        """The last thing that a constructor does."""
        dense = [layer.weight for layer in self.modules() if isinstance(layer, Dense)]
        self.compute, compute.flat = compute, Flat(self, dense, compute.dtype)

    def carry_pooler(self, weights: Mapping[str, Tensor]) -> None:
        """If `weights` have a pooler, store it untrained with the model, so that fine-tuning still finds it."""
        if "pooler.weight" in weights and "pooler_norm.weight" not in weights:  # that kind starts from the head
            self.pooler = nn.Module()
            for name in filter(lambda name: name.startswith("pooler."), weights):
                self.pooler.register_buffer(name.removeprefix("pooler."), weights[name].clone())

    def forward(self, inputs: Inputs, backward: Backward | None = None) -> Tensor:
        """The loss summed over the targets, or a sum for each of its parts; and if asked, the gradients."""
        flat = self.compute.flat
        if backward and not backward.adds:
            flat.grads[flat.dense_end :].zero_()  # a dense layer's GEMM can overwrite, and all else only adds
        loss = self.summed_loss(inputs, backward)
        if backward:
            flat.clear_absent()
        return loss

    @abstractmethod
    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor: ...
