from torch import Tensor, nn

from paribus.data.objectives import Objective
from paribus.engine.model.compute import Compute
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.head import Head
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape


class LanguageModel(nn.Module):
    def __init__(self, shape: Shape, objective: Objective, compute: Compute, noise: Noise = NO_NOISE) -> None:
        super().__init__()
        self.encoder = Encoder(shape, objective, compute, noise)
        self.head = Head(shape, compute)

    def forward(self, inputs: Inputs, scale: float = 1.0) -> Tensor:
        """`scale` times the cross-entropy summed over the targets.

        Pass the loss scale and the share of each target here, and do not multiply the result: the gradient of the
        logits is rounded to the compute dtype inside this call.
        """
        rows, targets = inputs.target_rows, inputs.targets
        if not len(targets):
            # Under DDP every parameter must get a gradient, so score one row and weigh it zero.
            rows, targets, scale = rows.new_zeros(1), targets.new_zeros(1), 0.0
        hidden, tied = self.encoder(inputs, Rows(rows, inputs.packing))
        loss: Tensor = self.head(hidden, self.encoder.embedding.word, tied, targets, scale)
        return loss

    def logits(self, inputs: Inputs) -> Tensor:
        return self.head.logits(self.encoder(inputs)[0], self.encoder.embedding.word)
