"""What a study's units will cost: tokens and FLOPs from their real batches, and time from a few timed steps.

For a GPU that is not at hand, time follows from the FLOPs alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from paribus.data.loader.batches import Step, TrainingBatches, Work
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.tasks.example_batches import ExampleBatches
from paribus.engine.config.phases import objective_of_step, phases_of
from paribus.engine.config.settings import Settings, updated
from paribus.engine.device.hardware import best_precision, seconds
from paribus.engine.device.world import World
from paribus.engine.finetune.start import steps_for, task_head
from paribus.engine.inference.scoring import Passes
from paribus.engine.model.flops import finetuning_flops, pretraining_flops
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import weight_shapes
from paribus.engine.runs.record import Tuning
from paribus.engine.study.evaluations import Finetuning, PairScoring, Unit
from paribus.engine.study.planning import Study
from paribus.engine.study.pricing import StatedGpu
from paribus.engine.study.units import Pretraining
from paribus.engine.train.job import build_trainer, settle
from paribus.engine.train.plan import Plan
from paribus.engine.train.pretraining import CorpusMaterial, with_steps

SAMPLED_SEQUENCES = 8192  # a run with more is scaled from that many
TIMED_TOKENS = {"cpu": 1 << 11, "cuda": 1 << 13}


@dataclass(frozen=True)
class Cost:
    tokens: float
    flops: float
    disk: float  # bytes
    seconds: float  # on one device

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class _Pace:
    """A step costs the optimizer's time whatever its size, and then time for its FLOPs."""

    per_step: float
    per_flop: float

    def seconds(self, steps: float, flops: float) -> float:
        return steps * self.per_step + flops * self.per_flop


class Estimator:
    def __init__(self, study: Study, world: World, gpu: StatedGpu | None = None) -> None:
        self._sharing, self._world, self._gpu = study.sharing, world, gpu
        self._paces: dict[tuple[Shape, int, str], _Pace] = {}
        self._parameters = cache(lambda *model: sum(map(math.prod, weight_shapes(*model).values())))

    def cost(self, unit: Unit) -> Cost:
        if isinstance(unit, PairScoring):
            return self._scoring(unit)
        return self._finetuning(unit) if isinstance(unit, Finetuning) else self._pretraining(unit)

    def _pretraining(self, unit: Pretraining) -> Cost:
        settings = with_steps(unit.settings, unit.shape, unit.corpus)
        steps, size, runtime = settings.train.steps, settings.train.batch_size, settings.runtime
        text, sharing = CorpusMaterial(unit.corpus, settings), self._sharing[unit]

        def flops_of(work: Work, step: int = 0) -> int:
            return pretraining_flops(unit.shape, objective_of_step(settings, step + 1), work)

        def batches(count: int) -> TrainingBatches:
            return text.batches(_sized(settings, count), self._world)

        sample, tokens, flops = batches(size), 0.0, 0.0
        for phase in phases_of(settings):
            own = range(max(phase.start, sharing.steps), phase.end)
            sampled = min(len(own), -(-SAMPLED_SEQUENCES // size))
            for step in (own[index * len(own) // sampled] for index in range(sampled)):
                work, scale = sample[step], len(own) / sampled
                tokens, flops = tokens + scale * work.tokens, flops + scale * flops_of(work, step)
        saves = -(-steps // runtime.checkpoint_every) if runtime.checkpoint_every else 1
        milestones = {step for step in (*runtime.milestones, *sharing.keeps) if step < steps}
        kept = max(1, min(saves, runtime.keep_checkpoints)) + len(milestones)
        disk = 12 * self._parameters(unit.shape, settings.objective) * kept  # weights and moments
        pace = self._pace(Plan(settings, unit.shape), lambda count: batches(count)[0], flops_of)
        return Cost(tokens, flops, disk, pace.seconds(steps - sharing.steps, flops))

    def _finetuning(self, unit: Finetuning) -> Cost:
        splits, shape, settings = unit.splits, unit.snapshots[0].shape, unit.settings
        objectives: list[ObjectiveName] = [each.objective for each in unit.snapshots]
        head = task_head(splits.task, settings)
        flops_of = partial(finetuning_flops, shape, objectives, head=head)
        encoded = {
            split: splits.encoded(split, unit.snapshots[0].tokenizer, settings.train.seq_len, shape.pairs)
            for split in ("train", "dev")
        }
        epoch, dev = (part.work for part in encoded.values())
        trials = unit.axes.trials()
        steps = [steps_for(updated(settings, trial.changes).train, splits.size) for trial in trials]
        epochs = sum(count / -(-splits.size // trial.batch_size) for count, trial in zip(steps, trials, strict=True))

        def step(count: int) -> Step:
            return ExampleBatches(encoded["train"], seed=0, batch_size=count, micro_batch_size=count)[0]

        tuning = Tuning(head=head, objectives=objectives, sources=[], source_hashes=[])
        plan = Plan(updated(settings, {"train.batch_size": max(unit.axes.batch_sizes)}), shape, tuning=tuning)
        forward_only = len(trials) * flops_of(dev) / 3
        time = self._pace(plan, step, flops_of).seconds(sum(steps), epochs * flops_of(epoch) + forward_only)
        leaders = sum(1 / place for place in range(1, len(trials) + 1))  # expected, and they predict the tests
        tests = [text for split, examples in splits.examples.items() if split not in encoded for text in examples.texts]
        predicted = sum(map(len, tests)) if head.level == "word" else len(tests)
        disk = 4 * head.outputs * (len(trials) * dev.targets + leaders * predicted)
        return Cost(epochs * epoch.tokens, epochs * flops_of(epoch), disk, time)

    def _scoring(self, unit: PairScoring) -> Cost:
        """Forward only, which is a third of training."""
        ((snapshot,), texts) = unit.snapshots, [*unit.pairs.good, *unit.pairs.bad]
        passes = Passes(snapshot.objective, snapshot.tokenizer, texts)
        tokens, targets = int(passes.lengths.sum()), int(passes.text_lengths.sum()) - 2 * len(texts)
        work = Work(tokens=tokens, targets=targets, pairs=int(np.square(passes.lengths).sum()))
        flops = pretraining_flops(snapshot.shape, snapshot.objective, work) / 3
        paces = [pace for kind, pace in self._paces.items() if kind[0] == snapshot.shape] or self._paces.values()
        timed = next((pace.seconds(0, flops) for pace in paces), 0.0)
        return Cost(tokens, flops, 20 * len(unit.pairs), self._gpu.seconds(flops, "fp32") if self._gpu else timed)

    def _pace(self, plan: Plan, step_of: Callable[[int], Step], flops_of: Callable[[Work], int]) -> _Pace:
        train = plan.settings.train
        if self._gpu:
            return _Pace(0, self._gpu.seconds(1, train.precision))
        kind: tuple[Shape, int, str] = plan.shape, len(plan.tuning.objectives) if plan.tuning else 0, train.precision
        if kind not in self._paces:
            if train.precision == "auto":
                plan = plan.updated({"train.precision": best_precision(self._world.device)})
            length = step_of(64).tokens / 64
            count = max(2, min(train.batch_size, int(TIMED_TOKENS[self._world.device.type] / length)))
            plan = replace(plan, settings=_sized(plan.settings, count))
            trainer = build_trainer(*settle(plan, self._world), self._world)
            trainer.set_loss_scale(replace(trainer.loss_scale, value=1.0))  # an overflow would skip the update
            small, large = steps = step_of(1), step_of(count)
            short, long = (
                min(seconds(partial(trainer.step, step, 0.0), self._world.device) for _ in range(4)) for step in steps
            )
            per_flop = max(long - short, 0.1 * long) / max(flops_of(large) - flops_of(small), 1)
            self._paces[kind] = _Pace(max(long - per_flop * flops_of(large), 0.0), per_flop)
        return self._paces[kind]


def _sized(settings: Settings, count: int) -> Settings:
    return updated(settings, {"train.batch_size": count, "runtime.micro_batch_size": count})
