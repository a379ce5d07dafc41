from collections.abc import Callable

import torch
from torch import Tensor, nn

from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.engine.model import block
from paribus.engine.model.block import Block
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.embedding import Embedding, SharedEmbedding
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.lending import lending
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.sublayers import held
from paribus.kernels.contract.backend import Saved
from paribus.kernels.contract.mask import NAMED_MASKS, Mask


def mask_of(objective: ObjectiveName) -> Mask:
    return NAMED_MASKS[objective_named(objective).attention]


class Encoder(nn.Module):
    """The model's body. The objective decides its attention mask and nothing else."""

    def __init__(
        self,
        shape: Shape,
        objective: ObjectiveName,
        compute: Compute,
        noise: Noise,
        embedding: Embedding | SharedEmbedding,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self._stack = [Block(shape, layer, compute) for layer in range(shape.layers)]
        self.blocks = nn.ModuleList(self._stack)
        self.objective, self.mask = objective_named(objective), mask_of(objective)
        self.noise, self.has_stream = noise, shape.norm == "pre"
        self.compute = compute

    def forward(
        self, inputs: Inputs, only: Rows | None = None, tape: list[Saved] | None = None, replaces_grads: bool = False
    ) -> Tensor:
        """The `[tokens, hidden]` states, or `only` some rows. A `tape` gets what backward needs."""
        noise, last, spare = self.noise if self.training else NO_NOISE, self._stack[-1], None
        keep: Callable[[Saved], None] = (lambda _: None) if tape is None else tape.append
        mask = self.mask if inputs.prefixes is None else Mask(inputs.prefixes)
        embedded, saved = self.embedding.forward(inputs, noise.embedding())
        keep(saved)
        x, stream = held(embedded), embedded.to(self._stream_dtype, copy=True) if self.has_stream else None
        del embedded
        for index, each in enumerate(self._stack):
            rows, ops = only if each is last else None, self.compute.ops
            ops = ops if spare is None else lending(ops, spare)
            spare = each.spare if replaces_grads else None  # for the block above, whose backward comes first
            x, saved = block.forward(x, stream, each.weights, mask, inputs.packing, noise.block(index), rows, ops)
            keep(saved)
            del saved
        return x.value

    def backward(self, grad: Tensor, tape: list[Saved], how: Backward) -> None:
        """Empties the tape as it goes, which frees the activations."""
        stream = torch.zeros_like(grad, dtype=self._stream_dtype) if self.has_stream else None
        for each in reversed(self._stack):
            grad, stream = block.backward(
                grad, stream, each.weights, tape.pop(), each.grads, how.adds, self.compute.ops
            )
            how.on_final(each.grads.end)
        self.embedding.backward(grad if stream is None else grad.add_(stream), tape.pop(), how.adds)

    @property
    def _stream_dtype(self) -> torch.dtype:
        return torch.promote_types(self.compute.dtype, torch.float32)
