from torch import Tensor

from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.embedding import Embedding
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.head import Head, HeadTargets
from paribus.engine.model.inputs import Inputs, Rows, predicting_rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable
from paribus.kernels.contract.backend import Saved


class LanguageModel(Trainable):
    def __init__(self, shape: Shape, objective: ObjectiveName, compute: Compute, noise: Noise = NO_NOISE) -> None:
        super().__init__()
        embedding = Embedding(shape, compute)
        self.encoder = Encoder(shape, objective, compute, noise, embedding)
        self.head = Head(shape, embedding.word, compute)
        self.lay_out(compute)

    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor:
        rows, targets = predicting_rows(inputs)
        return predict(self.encoder, self.head, inputs, rows, HeadTargets(targets, inputs.weights), backward)

    def log_probabilities(self, inputs: Inputs) -> Tensor:
        """Of each target."""
        rows, targets = predicting_rows(inputs)
        return self.head.log_probabilities(self.encoder(inputs, rows), targets)

    def logits(self, inputs: Inputs) -> Tensor:
        return self.head.logits(self.encoder(inputs))


def predict(
    encoder: Encoder, head: Head, inputs: Inputs, rows: Rows, targets: HeadTargets, backward: Backward | None
) -> Tensor:
    """The summed loss, and if asked, the gradients."""
    if not backward:
        return head.loss(encoder(inputs, rows), targets)
    tape: list[Saved] = []
    loss, grad = head.loss_and_grad(encoder(inputs, rows, tape, not backward.adds), targets, backward)
    encoder.backward(grad, tape, backward)
    return loss
