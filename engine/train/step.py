"""One training step, for any module whose `forward(inputs, scale)` is `scale` times its loss summed over targets."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from paribus.data.batches import Batch, Step
from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import to_device
from paribus.engine.train.loss_scale import LossScale
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.world import World


@dataclass(frozen=True)
class Outcome:
    """The same on every rank."""

    loss: float
    grad_norm: float  # before clipping
    skipped: bool
    stop: bool  # whether any rank was asked to stop


class Trainer:
    def __init__(
        self, module: nn.Module, compute: Compute, optimizer: Optimizer, world: World, allreduce_16bit: bool = False
    ) -> None:
        self.module, self.compute, self.optimizer, self.world = module, compute, optimizer, world
        self.loss_scale = LossScale.for_dtype(compute.dtype)
        self.region: Callable[[str], AbstractContextManager[object]] = nullcontext  # a profiler replaces it
        self._parameters = list(module.parameters())
        self._ddp = self._distribute(allreduce_16bit) if world.size > 1 else None

    def step(self, step: Step, lr: float, stop: bool = False) -> Outcome:
        loss_scale, ranks = self.loss_scale.value, self.world.size
        # DDP averages gradients over the ranks, but each rank holds a part of one sum.
        loss = self._accumulate(step.micro_batches, loss_scale * ranks / max(step.targets, 1))
        norm = self.compute.ops.gradient_norm([p.grad for p in self._parameters if p.grad is not None])

        # The step's one wait for the device. All ranks take the first one's norm, so they cannot drift apart.
        report = torch.stack([loss, norm if self.world.is_first else norm * 0, loss.new_full([], stop)])
        total, scaled_norm, stops = self.world.sum(report).tolist()
        mean_loss, grad_norm = total / (loss_scale * ranks), scaled_norm / loss_scale

        overflowed = not math.isfinite(mean_loss + grad_norm)
        self.loss_scale.update(overflowed)
        if not overflowed:
            with self.region("optimizer"):
                self.optimizer.update(lr, loss_scale, grad_norm)
            with self.region("refresh_copies"):
                self.compute.refresh()
        self._drop_grads()
        return Outcome(mean_loss, grad_norm, skipped=overflowed, stop=stops > 0)

    def _accumulate(self, batches: list[Batch], scale: float) -> Tensor:
        total = torch.zeros([], device=self.world.device)
        for batch in batches:
            with self._ddp.no_sync() if self._ddp and batch is not batches[-1] else nullcontext():
                loss = (self._ddp or self.module)(to_device(batch, self.world.device), scale)
                loss.backward()
            total += loss.detach()
        return total

    def _drop_grads(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _distribute(self, allreduce_16bit: bool) -> DistributedDataParallel:
        ddp = DistributedDataParallel(self.module, gradient_as_bucket_view=True)
        if allreduce_16bit:
            # fp16 has the range only for gradients that carry a loss scale.
            ddp.register_comm_hook(torch.float16 if self.loss_scale.dynamic else torch.bfloat16, _reduce_in_16_bits)
        # DDP regroups its buckets after its first backward, and that changes the order of its sums. An idle step
        # takes that turn, so that a resumed run rounds exactly as an unbroken one.
        ddp(to_device(Batch.idle(), self.world.device), 0.0).backward()
        self._drop_grads()
        return ddp


def _reduce_in_16_bits(dtype: torch.dtype, bucket: dist.GradBucket) -> Future[Tensor]:
    grads = bucket.buffer()
    reduced: Future[list[Tensor]] = dist.all_reduce(
        grads.div_(dist.get_world_size()).to(dtype), async_op=True
    ).get_future()
    return reduced.then(lambda future: grads.copy_(future.value()[0]))


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """No dropout, and no gradients."""
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(was_training)


def mean_loss(module: nn.Module, step: Step, world: World) -> float:
    """The loss for each target over all ranks."""
    with evaluating(module):
        losses = [module(to_device(batch, world.device), 1.0) for batch in step.micro_batches]
    return float(world.sum(torch.stack(losses).double().sum())) / step.targets
