"""ELECTRA: a small generator fills the gaps of a text, and the encoder tells which tokens it changed."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.embedding import Embedding, SharedEmbedding
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.head import Head, HeadTargets
from paribus.engine.model.inputs import Inputs, predicting_rows
from paribus.engine.model.language_model import LanguageModel, predict
from paribus.engine.model.layers import Dense
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.trainable import Trainable
from paribus.kernels.contract.backend import ALIGNMENT, NO_TARGET, Saved


def sample(logits: Tensor, bias: Tensor, draws: Tensor) -> Tensor:
    """A token for each row of padded logits, at temperature 1.

    One draw picks a block of columns, and the other a column in it. With one draw over the whole row, rounding would
    move thousands of bounds, and so would often change the token.
    """
    scores = logits + F.pad(bias, (0, logits.shape[1] - len(bias)), value=-math.inf)
    blocks = scores.softmax(1).unflatten(1, (-1, ALIGNMENT))
    block = _pick(blocks.sum(2), draws[:, :1])
    column = _pick(blocks.take_along_dim(block[:, None, None], 1)[:, 0], draws[:, 1:])
    return (block * ALIGNMENT + column).clamp(max=len(bias) - 1).int()


def _pick(masses: Tensor, draws: Tensor) -> Tensor:
    bounds = masses.cumsum(1)
    return (bounds < draws * bounds[:, -1:]).sum(1)


class Detector(nn.Module):
    """The discriminator's head. Its one logit is the first of a padded GEMM."""

    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.transform, self.logit = Dense(shape.hidden, shape.hidden, shape.bias), Dense(shape.hidden, 1, True)
        self.compute = compute

    def forward(self, hidden: Tensor) -> tuple[Tensor, Saved]:
        """For each row, the log-odds that its token was replaced."""
        ops, transform = self.compute.ops, self.transform.read(self.compute)
        activated, gelu = ops.bias_gelu(ops.linear(hidden, transform.weight), transform.bias)
        padded = ops.linear(activated, self.compute.cast(self.logit.weight, padded=True))
        return padded[:, 0] + self.logit.bias.detach(), (activated, gelu, padded)

    def loss_and_grad(
        self, hidden: Tensor, labels: Tensor, weights: Tensor, how: Backward | None
    ) -> tuple[Tensor, Tensor | None]:
        """The weighted sum of binary cross-entropies, and if asked, the gradient of `hidden`."""
        compute, ops, grad_of = self.compute, self.compute.ops, self.compute.grad_of
        logits, (activated, gelu, padded) = self.forward(hidden)
        loss = F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
        if not how:
            return loss, None

        logit_grad = (logits.sigmoid() - labels) * (weights * how.scale)
        grad_of(self.logit.bias).add_(logit_grad.sum())
        padded.zero_()[:, 0] = logit_grad
        ops.linear_weight_grad(padded, activated, grad_of(self.logit.weight, padded=True), how.adds)
        grad = ops.linear_input_grad(padded, compute.cast(self.logit.weight, padded=True))
        ops.add_sums([ops.bias_gelu_backward(grad, gelu)[1]], grad_of(self.transform.bias))
        ops.linear_weight_grad(grad, hidden, grad_of(self.transform.weight), how.adds)
        return loss, ops.linear_input_grad(grad, compute.cast(self.transform.weight))


class Electra(Trainable):
    def __init__(self, shape: Shape, objective: ObjectiveName, compute: Compute, noise: Noise = NO_NOISE) -> None:
        """Backward takes the modules last first, as `Flat` expects."""
        super().__init__()
        embedding, small = Embedding(shape, compute), shape.of_generator()
        self.encoder = Encoder(shape, objective, compute, noise, embedding)
        self.detector = Detector(shape, compute)
        shared = SharedEmbedding(embedding, small)
        self.generator = Encoder(small, objective, compute, replace(noise, model=1), shared)
        self.generator_head = Head(small, embedding.word, compute)
        self.lay_out(compute)

    def summed_loss(self, inputs: Inputs, backward: Backward | None) -> Tensor:
        generator_loss, tokens, labels = self._replace_tokens(inputs, backward)
        weights = torch.zeros_like(labels) if inputs.token_weights is None else inputs.token_weights
        tape = list[Saved]() if backward else None
        hidden = self.encoder(replace(inputs, tokens=tokens), None, tape, bool(backward and not backward.adds))
        loss, grad = self.detector.loss_and_grad(hidden, labels, weights, backward)
        if backward and tape and grad is not None:
            self.encoder.backward(grad, tape, backward)
        return torch.stack([generator_loss, loss])

    def log_probabilities(self, inputs: Inputs) -> Tensor:
        """That each target was not replaced. The generator has no part in it."""
        logits, _ = self.detector.forward(self.encoder(inputs, predicting_rows(inputs)[0]))
        return F.logsigmoid(-logits)

    def _replace_tokens(self, inputs: Inputs, backward: Backward | None) -> tuple[Tensor, Tensor, Tensor]:
        """The generator's loss, the text with its samples, and 1 wherever that differs from the original."""
        (rows, targets), bias, chunks = predicting_rows(inputs), self.generator_head.bias.detach(), list[Tensor]()
        draws = bias.new_ones((len(targets), 2)) if inputs.draws is None else inputs.draws

        def peek(logits: Tensor) -> None:
            chunks.append(sample(logits, bias, draws[sum(map(len, chunks)) :][: len(logits)]))

        loss = predict(self.generator, self.generator_head, inputs, rows, HeadTargets(targets, peek=peek), backward)
        samples, is_real = torch.cat(chunks), targets != NO_TARGET
        tokens = inputs.tokens.index_copy(0, rows.indices, samples.where(is_real, rows.take(inputs.tokens)))
        return loss, tokens, rows.spread((is_real & (samples != targets)).float()[:, None])[:, 0]


def pretraining_model(
    shape: Shape, objective: ObjectiveName, compute: Compute, noise: Noise = NO_NOISE
) -> LanguageModel | Electra:
    return (Electra if objective_named(objective).detects else LanguageModel)(shape, objective, compute, noise)
