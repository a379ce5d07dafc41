from collections.abc import Mapping

from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.head import Head
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable
from paribus.kernels.contract.backend import NO_TARGET, Saved


class LanguageModel(Trainable):
    def __init__(self, shape: Shape, objective: ObjectiveName, compute: Compute, noise: Noise = NO_NOISE) -> None:
        super().__init__()
        self.encoder = Encoder(shape, objective, compute, noise)
        self.head = Head(shape, self.encoder.embedding.word, compute)
        self.lay_out(compute)

    def carry_pooler(self, weights: Mapping[str, Tensor]) -> None:
        """If `weights` have a pooler, store it untrained with the model, so that fine-tuning still finds it."""
        if "pooler.weight" in weights:
            self.pooler = nn.Module()
            for name in ("weight", "bias"):
                self.pooler.register_buffer(name, weights[f"pooler.{name}"].clone())

    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor:
        indices, targets = inputs.target_rows, inputs.targets
        if not len(targets):  # an op needs a row
            indices, targets = indices.new_zeros(1), targets.new_full([1], NO_TARGET)
        rows = Rows(indices, inputs.packing)
        if not backward:
            return self.head.loss(self.encoder(inputs, rows), targets)
        tape: list[Saved] = []
        hidden = self.encoder(inputs, rows, tape, not backward.adds)
        loss, grad = self.head.loss_and_grad(hidden, targets, backward)
        self.encoder.backward(grad, tape, backward)
        return loss

    def logits(self, inputs: Inputs) -> Tensor:
        return self.head.logits(self.encoder(inputs))
