"""From a study's design and data to its units of work. Systems that need the same work get the same unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from paribus.data.corpus.corpus import Corpus
from paribus.data.loader.objectives.notation import plain
from paribus.data.tasks.catalog import Task
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.engine.config.settings import flatten, unused
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.splits import Splits
from paribus.engine.study.design import DataChoice, Design
from paribus.engine.study.evaluation_plan import EvaluationPlan, System
from paribus.engine.study.evaluations import Unit
from paribus.engine.study.model_plan import ModelPlan
from paribus.engine.study.shared_phases import SharingPlan
from paribus.engine.study.study_folder import Folder
from paribus.engine.study.units import Pretraining


@dataclass(frozen=True)
class Study:
    design: Design
    folder: Folder
    corpora: dict[DataChoice, Corpus]
    tasks: list[Task]
    pairs: list[MinimalPairs]
    systems: list[System]
    units: list[Unit]  # each after those that it needs, and all pre-training first
    sharing: SharingPlan
    steps: dict[Pretraining, int]  # of each model, however its length is given

    @property
    def models(self) -> list[Pretraining]:
        return list(self.owners)

    @cached_property
    def owners(self) -> dict[Pretraining, System]:
        """For each model, the first system that is that model alone, or else the first that has it."""
        models = dict.fromkeys(model for system in self.systems for model in system.models)
        ranked = sorted(self.systems, key=lambda system: not system.row.is_single)
        found = {model: system for system in reversed(ranked) for model in system.models}
        return {model: found[model] for model in models}

    def name(self, model: Pretraining) -> str:
        """What the user calls it. A rate trial has only its label."""
        if (owner := self.owners.get(model)) is None:
            return self.label(model)
        return str(owner.row) + f", model {owner.models.index(model) + 1}" * (not owner.row.is_single)

    def label(self, model: Pretraining) -> str:
        """Its objective, and the settings that set it apart from the study's base."""
        base, own, idle = flatten(self.design.base), flatten(model.settings), unused(model.settings)
        shown = [key.removeprefix("pretrain.") for key in self.design.varied if key.startswith("pretrain.")]
        apart = [key for key in shown if key not in ("objective", *idle) and own.get(key) != base.get(key)]
        if self.design.file.tune and model.settings.train.steps and not model.needs:  # a trial, or a given rate
            apart = list(dict.fromkeys([*apart, "optim.lr"]))
        words = [model.settings.objective, *(f"{key}={own[key]}" for key in apart), model.data]
        return plain(", ".join(filter(None, words)))

    def describe(self, unit: Unit) -> str:
        """Whose unit it is."""
        if isinstance(unit, Pretraining):
            return self.name(unit)
        names = (self.name(each.model) if each.model else each.name for each in unit.snapshots)
        return " + ".join(names) + (f" at step {step:,}" if (step := unit.snapshots[0].step) else "")


def plan_study(
    design: Design,
    folder: Folder,
    corpora: dict[DataChoice, Corpus],
    tasks: Sequence[Splits],
    pairs: Sequence[MinimalPairs],
) -> Study:
    models = ModelPlan(design, folder, corpora)
    evaluations = EvaluationPlan(design, folder, models, tasks, pairs)
    systems = [evaluations.system(row) for row in design.rows]
    if idle := [each for each in design.file.milestones if not any(each in system.milestones for system in systems)]:
        raise UserError(f"The milestone {idle[0]:g} of {design.file.name} is not within any model's steps. Lower it.")
    units: list[Unit] = [*models.units.values(), *evaluations.units.values()]
    steps = {model: models.with_steps(model).train.steps for model in models.models.values()}
    named = [each.task for each in tasks]
    return Study(design, folder, corpora, named, list(pairs), systems, units, models.sharing, steps)
