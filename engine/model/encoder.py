from torch import Tensor, nn

from paribus.data.objectives import Objective
from paribus.engine.model.block import Block
from paribus.engine.model.compute import Compute
from paribus.engine.model.embedding import Embedding
from paribus.engine.model.inputs import Inputs, Rows
from paribus.engine.model.noise import NO_NOISE, Noise
from paribus.engine.model.shape import Shape
from paribus.kernels.backend import Mask

MASKS: dict[Objective, Mask] = {"mlm": Mask.BIDIRECTIONAL, "l2r": Mask.CAUSAL, "r2l": Mask.REVERSE}


class Encoder(nn.Module):
    """BERT's body. The objective decides its attention mask and nothing else."""

    def __init__(self, shape: Shape, objective: Objective, compute: Compute, noise: Noise) -> None:
        super().__init__()
        self.embedding = Embedding(shape, compute)
        self.blocks = nn.ModuleList(Block(shape, compute) for _ in range(shape.layers))
        self.mask = MASKS[objective]
        self.noise = noise

    def forward(self, inputs: Inputs, only: Rows | None = None) -> tuple[Tensor, Tensor]:
        """The `[tokens, hidden]` states or `only` some rows, and the word table's alias (see `Embedding.forward`)."""
        noise = self.noise if self.training else NO_NOISE
        hidden, tied = self.embedding(inputs, noise.embedding())
        for index, block in enumerate(self.blocks):
            is_last = index == len(self.blocks) - 1
            hidden = block(hidden, self.mask, inputs.packing, noise.block(index), only if is_last else None)
        return hidden, tied
