"""One training step. The host only queues it: the device decides whether to skip it, and on the next loss scale."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from paribus.data.loader.batches import Batch, Step
from paribus.data.loader.objectives.mixture import MAX_PARTS
from paribus.engine.device.world import World
from paribus.engine.model.compute import Backward
from paribus.engine.model.inputs import Inputs, to_device
from paribus.engine.model.trainable import Trainable
from paribus.engine.runs.state import LossScale, UpdateState
from paribus.engine.train.graphs import Graphs
from paribus.engine.train.loss_scale import after_step, initial_scale, rescale
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.reducer import Reducer


@dataclass(frozen=True)
class Outcome:
    """The same on every rank."""

    loss: float
    grad_norm: float  # before clipping
    skipped: bool
    stop: bool  # whether any rank was asked to stop
    parts: dict[str, float] = field(default_factory=dict)  # of the loss


class Trainer:
    def __init__(self, module: Trainable, optimizer: Optimizer, world: World, allreduce_16bit: bool = False) -> None:
        self.module, self.compute, self.optimizer, self.world = module, module.compute, optimizer, world
        self.graphs: Graphs | None = None
        self.replays = True  # otherwise the batches that graphs would get run eagerly
        # What the host hears of a step. The losses, the norm and the stops are summed over the ranks.
        self._report = torch.zeros(MAX_PARTS + 5, device=world.device)
        self._losses, self._sums = self._report[:MAX_PARTS], self._report[: MAX_PARTS + 2]
        self._norm, self._stops, self._finite, self._loss_scale, self._good_steps = self._report[MAX_PARTS:].unbind()
        self._scale = torch.ones([], device=world.device)  # of the summed loss
        self._goes_on = torch.ones([], dtype=torch.bool, device=world.device)
        self.set_loss_scale(initial_scale(self.compute.dtype))
        self._reducer = self._distribute(allreduce_16bit) if world.size > 1 else None

    def state(self) -> UpdateState:
        return UpdateState(self.optimizer.moments, self.optimizer.updates, self.loss_scale)

    def restore(self, state: UpdateState) -> None:
        self.optimizer.restore(state.moments, state.updates)
        self.set_loss_scale(state.loss_scale)

    def set_loss_scale(self, scale: LossScale) -> None:
        self.loss_scale = scale  # after the last step whose outcome was read
        self._loss_scale.fill_(scale.value)
        self._good_steps.fill_(scale.good_steps)

    def use_graphs(self, max_seqlen: int, pool_size: int) -> None:
        self.graphs = Graphs([self.compute.flat.grads, self._losses], max_seqlen, pool_size)

    def step(self, step: Step, lr: float, stop: bool = False) -> Callable[[], Outcome]:
        """Queue a step, and return a function that waits for its outcome. Call those in the order of their steps.

        Once any rank has asked to `stop`, later steps update nothing, so it is safe to queue one before that is known.
        """
        self.queue(step, lr, stop)
        return partial(self._outcome, _sent_to_host(self._report), step)

    def queue(self, step: Step, lr: float, stop: bool = False) -> None:
        # Each rank's gradients are about as large as a lone one's, so that the loss scale suits any number of ranks.
        torch.mul(self._loss_scale, self.world.size / step.divisor, out=self._scale)
        passes = self.ready(step)
        self._sums.zero_()
        for work in passes:
            work()
        if self._reducer:
            self._reducer.finish()
        self._update(lr, stop)

    def ready(self, step: Step) -> list[Callable[[], None]]:
        """Forward and backward for each micro-batch."""
        batches = list(enumerate(step.micro_batches))
        if self.graphs:
            return [self.graphs.ready(self._run, batch, index > 0, self.replays) for index, batch in batches]
        return [partial(self._run_eagerly, batch, index > 0, index == len(batches) - 1) for index, batch in batches]

    def _run(self, inputs: Inputs, adds: bool, *on_final: Callable[[int], None]) -> None:
        loss = self.module(inputs, Backward(self._scale, adds, *on_final))
        self._losses[: loss.numel()].add_(loss)

    def _run_eagerly(self, batch: Batch, adds: bool, is_last: bool) -> None:
        on_final = [self._reducer.on_final] if self._reducer and is_last else []
        self._run(to_device(batch, self.world.device), adds, *on_final)

    def _update(self, lr: float, stop: bool) -> None:
        unscale = 1 / (self._loss_scale * self.world.size)
        if self.world.is_first:  # all ranks take its norm, so that they cannot drift apart
            torch.mul(self.compute.ops.gradient_norm(self.compute.flat.grads), unscale, out=self._norm)
        if stop:
            self._stops.fill_(1)
        self.world.sum(self._sums)

        is_finite = self._sums.sum() < math.inf
        self.optimizer.update(lr, unscale, self._norm, is_finite & self._goes_on)
        self._goes_on &= self._stops == 0
        self._finite.copy_(is_finite)
        if self.loss_scale.dynamic:
            rescale(self._loss_scale, self._good_steps, is_finite)

    def _outcome(self, report: Callable[[], list[float]], step: Step) -> Outcome:
        *losses, norm, stops, is_finite, loss_scale, good_steps = report()
        self.loss_scale = after_step(self.loss_scale, not is_finite, loss_scale, int(good_steps))
        loss, parts = step.mean_losses(losses)
        return Outcome(loss, norm, skipped=not is_finite, stop=stops > 0, parts=parts)

    def _distribute(self, allreduce_16bit: bool) -> Reducer:
        flat = self.compute.flat
        dist.broadcast(flat.masters, 0)
        flat.copies.copy_(flat.masters)
        # fp16 has the range only for gradients that carry a loss scale.
        short = torch.float16 if self.loss_scale.dynamic else torch.bfloat16
        return Reducer(flat.grads, self.world.size, short if allreduce_16bit else torch.float32)


def _sent_to_host(values: Tensor) -> Callable[[], list[float]]:
    """Start a copy into pinned memory. The function waits for that copy alone, and not for work queued after it."""
    copy = values.to("cpu", non_blocking=True, copy=True)
    arrival = torch.cuda.current_stream().record_event() if values.is_cuda else None

    def read() -> list[float]:
        if arrival:
            arrival.synchronize()
        return copy.tolist()

    return read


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


def mean_losses(module: nn.Module, step: Step, world: World) -> tuple[float, dict[str, float]]:
    """The loss for each target over all ranks, and that of each of its parts."""
    sums = torch.zeros(MAX_PARTS, dtype=torch.float64, device=world.device)
    with evaluating(module):
        for batch in step.micro_batches:
            loss = module(to_device(batch, world.device))
            sums[: loss.numel()].add_(loss)
    return step.mean_losses(world.sum(sums).tolist())
