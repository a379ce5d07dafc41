"""How much memory a training step takes, and the micro-batch size that follows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from paribus.data.loader.objectives import objective_named
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.device.hardware import DTYPES, total_memory
from paribus.engine.device.world import World, local_ranks
from paribus.engine.model.head import MAX_LOGITS
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import weight_shapes
from paribus.kernels.dispatch.select import resolve_backend

# The rest is left for the CUDA context, NCCL and the allocator's gaps; on a CPU, for other programs.
USABLE_SHARE = {"cuda": 0.8, "cpu": 0.7}
# Larger micro-batches are no faster.
ENOUGH_TOKENS = {"cuda": 1 << 17, "cpu": 1 << 13}
# Shrinking a micro-batch below this, to make room for graphs, would cost more than they gain.
_FULL_SPEED_TOKENS = 1 << 14


@dataclass(frozen=True)
class Footprint:
    """An upper bound on the bytes that a step holds in tensors, when every sequence is full."""

    shape: Shape
    settings: Settings
    world: World
    encoders: int = 1  # each is counted as a whole language model, whose head outweighs a classifier's
    word_labels: int = 0  # of a task on words, whose head reads every token

    @property
    def _element(self) -> int:
        return 4 if self.settings.train.precision == "fp32" else 2

    @cached_property
    def _parameters(self) -> int:
        return sum(math.prod(size) for size in weight_shapes(self.shape, self.settings.objective).values())

    def state(self) -> int:
        """Masters, two moments, gradients, 16-bit copies, and the 16-bit gradients that ranks may exchange."""
        short = (self._element == 2) + (self.settings.runtime.allreduce_16bit and self.world.size > 1)
        return self.encoders * self._parameters * (16 + 2 * short)

    def has_room(self, sequences: int, with_graphs: bool = False) -> bool:
        """Graphs keep a pool for their activations, and the batches that run eagerly need as much again."""
        needed = self.state() + self.activations(sequences) * (2 if with_graphs else 1)
        return needed <= USABLE_SHARE[self.world.device.type] * self._memory()

    def _memory(self) -> float:
        """All of it, and not what is free, so that a resumed run splits its steps alike."""
        return total_memory(self.world.device) / (local_ranks() if self.world.device.type == "cpu" else 1)

    def activations(self, sequences: int) -> int:
        shape, size, train = self.shape, self._element, self.settings.train
        tokens = sequences * train.seq_len
        dtype = torch.float32 if train.precision == "auto" else DTYPES[train.precision]
        # qkv, context, two normalized inputs, and the input of GELU; statistics
        block = (6 * shape.hidden + shape.projected) * size + 4 * (shape.heads + 2)
        keeps_results = resolve_backend(self.settings.runtime.backend, self.world.device, dtype) != "cpu"
        block += keeps_results * shape.intermediate * size  # GELU's
        block += (keeps_results or shape.norm == "post") * 2 * shape.hidden * size  # the norms'
        if train.attention == "sdpa":
            block += shape.hidden * size + 4 * shape.heads  # its padded output
        block_backward = (shape.intermediate + 10 * shape.hidden) * size
        block_backward += shape.projected * size * (shape.mlp == "geglu") + 4 * shape.hidden * (shape.norm == "pre")

        mask = self.settings.mask
        hidden = tokens * (max(mask.rate, mask.final_rate or 0) + 0.01) + sequences  # with room for rounding up
        objectives = [objective_named(name) for name in self.settings.objectives]
        targets = min(hidden, tokens) if all(each.is_sparse for each in objectives) else tokens
        logits = min(targets * (shape.vocabulary + 64), MAX_LOGITS) * size
        if objectives[-1].detects:  # sampling takes two fp32 copies, and the discriminator's head reads every token
            logits += 8 * logits // size + tokens * (4 * shape.hidden + 64) * size
        decoder_grad = (shape.vocabulary + 64) * shape.hidden * size  # where the GEMM cannot write fp32
        head = targets * 6 * shape.hidden * size + logits + decoder_grad
        if self.word_labels:  # in fp32, with dropout's int64 hashes and autograd's copies of the logits
            head = tokens * (24 * shape.hidden + 32 * self.word_labels)
        return self.encoders * int(tokens * (shape.layers * block + 2 * shape.hidden * size + block_backward) + head)

    def fit(self) -> int:
        """The micro-batch size."""
        train, device, memory = self.settings.train, self.world.device, self._memory()
        if (least := self.state() + self.activations(1)) > memory:
            raise UserError(
                f"Training this model on one sequence takes {least / 2**30:.1f} GiB, and a rank has "
                f"{memory / 2**30:.1f}. Choose a smaller model or train.seq_len."
            )
        sequences = max(1, min(-(-train.batch_size // self.world.size), ENOUGH_TOKENS[device.type] // train.seq_len))
        while sequences > 1 and not self.has_room(sequences):
            sequences -= 1
        if self.settings.runtime.graphs is True:
            smaller = range(sequences, (_FULL_SPEED_TOKENS - 1) // train.seq_len, -1)
            return next((size for size in smaller if self.has_room(size, with_graphs=True)), sequences)
        return sequences


@contextmanager
def explain_out_of_memory(micro_batch_size: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        advice = (
            f"Run again with runtime.micro_batch_size={micro_batch_size // 2}, which changes only rounding"
            if micro_batch_size > 1
            else "Free the device, or choose a smaller model or train.seq_len"
        )
        raise TrainingError(f"Out of memory with runtime.micro_batch_size={micro_batch_size}. {advice}.") from error
