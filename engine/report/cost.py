"""What each system cost, from the records of its runs. A system pays in full for all that it is made of."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from paribus.engine.audit.factors import history_of
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import weight_shapes
from paribus.engine.runs.checkpoint import Checkpoint
from paribus.engine.runs.metrics import read_column
from paribus.engine.runs.record import History
from paribus.engine.runs.run import Run
from paribus.engine.study.evaluation_plan import System
from paribus.engine.study.evaluations import Snapshot
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining


@dataclass(frozen=True)
class SystemCost:
    models: int
    pretraining_tokens: int
    pretraining_flops: int
    tuning_flops: int
    finetuning_runs: int
    finetuning_flops: int

    @property
    def flops(self) -> int:
        return self.pretraining_flops + self.tuning_flops + self.finetuning_flops


class Extent(NamedTuple):
    """How far a system's pre-training went. None until it has got there, and where it is not known."""

    parameters: float | None
    tokens: float | None
    flops: float | None
    loss: float | None  # on validation, and only of a single model


class Ledger:
    """The history of each run that has begun. An evaluation remembers its models, should their checkpoints go."""

    def __init__(self, study: Study) -> None:
        self._remembered: dict[Snapshot, History | None] = {}
        for unit in study.units:
            if not isinstance(unit, Pretraining):
                self._remembered |= zip(unit.snapshots, unit.histories(), strict=False)
        found = {each.model: history for each, history in self._remembered.items() if not each.step}
        for unit in study.units:
            if isinstance(unit, Pretraining) and unit not in found:
                is_lost = unit.is_done() and not Run(unit.path).checkpoints.paths()
                found[unit] = None if is_lost else history_of(unit.path)
        self.histories = {unit: history for unit, history in found.items() if unit and history}

    def cost_of(self, system: System) -> SystemCost:
        known = self.histories
        models = [each for model in system.models if model in known for each in known[model].lineage()]
        trials = {trial for model in system.models for trial in model.needs if trial in known}
        runs = [
            facts
            for task, parts in system.grids.items()
            for part in parts
            for trial in part.axes.trials()
            if (facts := Grid(part.path).facts(task, trial.name))
        ]
        return SystemCost(
            models=len(system.snapshots),
            pretraining_tokens=sum(history.position.tokens for history in models),
            pretraining_flops=sum(history.flops for history in models),
            tuning_flops=sum(known[trial].flops for trial in trials),
            finetuning_runs=len(runs),
            finetuning_flops=sum(facts.flops for facts in runs),
        )

    def extent_of(self, system: System) -> Extent:
        parameters = sum(parameters_of(each.shape) for each in system.snapshots)
        histories = [history for each in system.snapshots if (history := self._reached(each))]
        if len(histories) < len(system.snapshots):
            return Extent(parameters, None, None, None)
        lineage, loss = [each for history in histories for each in history.lineage()], None
        (first, *others) = system.snapshots
        if not others and (model := first.model) and first.objective == model.settings.objective:  # in its last phase
            loss = dict(read_column(model.path, "validation_loss")).get(histories[0].position.step)
        return Extent(parameters, sum(h.position.tokens for h in lineage), sum(h.flops for h in lineage), loss)

    def _reached(self, snapshot: Snapshot) -> History | None:
        if not snapshot.step:
            return self.histories.get(snapshot.model) if snapshot.model and snapshot.model.is_done() else None
        if snapshot not in self._remembered and Path(snapshot.name).exists():
            self._remembered[snapshot] = Checkpoint.open(Path(snapshot.name), weights_only=True).history
        return self._remembered.get(snapshot)


@cache
def parameters_of(shape: Shape) -> int:
    """Of the encoder with its embeddings, which is what every objective has."""
    return sum(math.prod(size) for name, size in weight_shapes(shape).items() if name.startswith("encoder."))
