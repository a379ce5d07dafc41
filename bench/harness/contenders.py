"""Whole training steps, with dropout, clipping and the optimizer: ours, and those of Hugging Face Transformers."""

from collections.abc import Callable
from dataclasses import replace

from paribus.bench.harness.peer import Peer
from paribus.bench.harness.workload import Workload
from paribus.data.loader.batches import Step
from paribus.engine.device.world import World
from paribus.engine.train.job import build_trainer, settle
from paribus.engine.train.step import Trainer

OURS = "paribus"


def our_trainer(workload: Workload, world: World | None = None) -> Trainer:
    """As `paribus pretrain` or `finetune` would set it up, the choice of attention included."""
    world = world or World(workload.device)
    trainer = build_trainer(*settle(workload.plan(), world), world)
    scale = trainer.loss_scale
    trainer.set_loss_scale(replace(scale, value=min(scale.value, 1024.0)))  # a skipped step would be too fast
    return trainer


def contender(name: str, workload: Workload, world: World) -> Callable[[Step], Callable[[], object]]:
    """A function that readies a step's batches, outside the timing, and returns the work to time."""
    if name != OURS:
        return Peer(name, workload).ready
    trainer = our_trainer(workload, world)

    def ready(step: Step) -> Callable[[], object]:
        for _ in range(2):  # a long run has captured its graphs, as it has compiled the peer
            trainer.ready(step)
        return lambda: trainer.step(step, workload.settings.optim.lr)

    return ready
