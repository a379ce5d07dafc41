"""What each system cost, from the records of its runs. A system pays in full for all that it is made of."""

from dataclasses import dataclass

from paribus.engine.audit.factors import history_of
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.runs.record import History
from paribus.engine.runs.run import Run
from paribus.engine.study.planning import Study, System
from paribus.engine.study.units import Finetuning, Pretraining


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


def histories(study: Study) -> dict[Pretraining, History]:
    """Of the pre-training runs that have begun. A grid remembers its models, even if their checkpoints are gone."""
    found: dict[Pretraining, History | None] = {}
    for unit in study.units:
        if isinstance(unit, Finetuning) and (record := Grid(unit.path).record()):
            found |= zip(unit.needs, record.searches[0].origin.histories, strict=True)
    for unit in study.units:
        if isinstance(unit, Pretraining) and unit not in found:
            is_lost = unit.is_done() and not Run(unit.path).checkpoints.paths()
            found[unit] = None if is_lost else history_of(unit.path)
    return {unit: history for unit, history in found.items() if history}


def compute_of(system: System, known: dict[Pretraining, History]) -> SystemCost:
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
        models=len(system.models),
        pretraining_tokens=sum(history.position.tokens for history in models),
        pretraining_flops=sum(history.flops for history in models),
        tuning_flops=sum(known[trial].flops for trial in trials),
        finetuning_runs=len(runs),
        finetuning_flops=sum(facts.flops for facts in runs),
    )
