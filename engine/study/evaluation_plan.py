"""The evaluations that a study needs, for each system at its end and at its milestones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from paribus.data.io.files import json_digest
from paribus.data.loader.objectives.notation import word
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.engine.config.phases import objective_of_step, steps_in
from paribus.engine.config.settings import keys_where
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.grid.axes import KEYS as AXES
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.splits import Splits
from paribus.engine.inference.scoring import check_pairs, require_scoring_head, scorer_of
from paribus.engine.model.weights import hash_weights
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_model
from paribus.engine.study.design import Design, Part, SystemDesign
from paribus.engine.study.evaluations import Finetuning, PairScoring, Snapshot
from paribus.engine.study.model_plan import ModelPlan
from paribus.engine.study.naming import identity_of, unit_path
from paribus.engine.study.study_folder import Folder
from paribus.engine.study.units import Pretraining
from paribus.engine.train.plan import check_length

U = TypeVar("U", Finetuning, PairScoring)


@dataclass(frozen=True, eq=False)
class System:
    row: SystemDesign
    models: list[Pretraining]
    snapshots: list[Snapshot]
    grids: dict[str, tuple[Finetuning, ...]]  # by task, one for each part
    pairs: dict[str, tuple[PairScoring, ...]]  # by set, one for each snapshot
    milestones: dict[float, "System"]  # the same system earlier on


class EvaluationPlan:
    def __init__(
        self, design: Design, folder: Folder, models: ModelPlan, tasks: Sequence[Splits], pairs: Sequence[MinimalPairs]
    ) -> None:
        self.units: dict[Path, Finetuning | PairScoring] = {}
        self._design, self._folder, self._models, self._tasks, self._pairs = design, folder, models, tasks, pairs
        self._capped: dict[tuple[str, int], Splits] = {}
        self._checked: set[tuple[MinimalPairs, str, int]] = set()
        self._snapshot, self._reference = cache(self._of_model), cache(self._of_reference)

    def system(self, row: SystemDesign, milestone: float | None = None) -> System:
        models = list(dict.fromkeys(self._models.models[model] for model in row.models))
        starts = [(part, self._snapshots(part, milestone)) for part in row.parts]
        snapshots = list(dict.fromkeys(snapshot for _, own in starts for snapshot in own))
        grids = {splits.task.name: self._grids(row, starts, splits) for splits in self._tasks}
        pairs = {pairs.name: tuple(self._scoring(each, pairs) for each in snapshots) for pairs in self._pairs}
        lengths = [self._models.with_steps(model).train.steps for model in models]
        earlier = [] if milestone or row.has_reference else sorted(set(self._design.file.milestones))
        reached = [each for each in earlier if all(steps_in(each, steps) < steps for steps in lengths)]
        return System(row, models, snapshots, grids, pairs, {each: self.system(row, each) for each in reached})

    def _snapshots(self, part: Part, milestone: float | None) -> tuple[Snapshot, ...]:
        if part.reference:
            return (self._reference(part.reference),)
        found = []
        for model in (self._models.models[each] for each in part.models):
            step = steps = self._models.with_steps(model).train.steps
            run = model.path
            if milestone:
                model, run = self._models.sharing.keeper_of(model, step := steps_in(milestone, steps))
            found.append(self._snapshot(model, run, step))
        return tuple(found)

    def _of_model(self, model: Pretraining, run: Path, step: int) -> Snapshot:
        settings = self._models.with_steps(model)
        facts = objective_of_step(settings, step), model.shape, model.corpus.tokenizer, model
        if step == settings.train.steps:
            return Snapshot(str(model.path), model.path.name, *facts)
        return Snapshot(str(Run(run).checkpoints.path_of(step)), f"{run.name}@{step}", *facts, step)

    def _of_reference(self, name: str) -> Snapshot:
        source = open_model(name)
        if self._pairs:
            require_scoring_head(source)
        tokenizer = source.require_tokenizer()
        identity = json_digest([hash_weights(source.weights), source.objective, tokenizer.fingerprint])
        return Snapshot(name, identity, source.objective, source.shape, tokenizer)

    def _grids(
        self, row: SystemDesign, starts: Sequence[tuple[Part, tuple[Snapshot, ...]]], splits: Splits
    ) -> tuple[Finetuning, ...]:
        grids = tuple(self._grid(row, part, snapshots, splits) for part, snapshots in starts)
        if len(set(grids)) < len(grids) and not any(each.step for _, snapshots in starts for each in snapshots):
            raise UserError(f"The ensemble {row} has the same member twice. Give one of them `seed: +1`.")
        if len({grid.splits.fingerprint for grid in grids}) > 1:
            raise UserError(f"The members of {row} are fine-tuned on different rows. Give them the same.")
        if not set.intersection(*(set(grid.axes.seeds) for grid in grids)):
            raise UserError(f"The members of {row} have no fine-tuning seed in common, so they cannot be paired.")
        return tuple(dict.fromkeys(grids))  # at a milestone, members may not have parted yet

    def _grid(self, row: SystemDesign, part: Part, snapshots: tuple[Snapshot, ...], splits: Splits) -> Finetuning:
        if len({(each.shape, each.tokenizer.fingerprint) for each in snapshots}) > 1:
            raise UserError(f"The two models of {row} differ in shape or tokenizer, so they cannot train together.")
        check_length(part.settings.train.seq_len, snapshots[0].shape, "finetune.train.seq_len")
        if (size := (splits.task.name, part.settings.train.rows_of(splits.size))) not in self._capped:
            self._capped[size] = splits.capped(part.settings.train)
        splits, task = self._capped[size], splits.task
        # A grid can grow, so its axes name it only where they tell systems apart.
        axes = {key: getattr(part.axes, name) for key, name in AXES.items() if key in part.own}
        in_fingerprint = keys_where(lambda role: "task" in role.moves)  # the rows that they pick are in `data`
        settings = identity_of(part.settings, part.own, (*in_fingerprint, *AXES)) | axes
        data = splits.fingerprint, task.metric, task.labels, task.score_range
        words = "glue", *(word(each.objective) for each in snapshots), task.name
        identity = [[each.identity for each in snapshots], settings, data]
        path, sibling = unit_path(self._folder, words, identity), None
        if (stored := Grid(path).record()) and not part.axes.includes(stored.searches[0].axes):
            path, sibling = unit_path(self._folder, words, [*identity, part.axes.trials()]), path  # it cannot shrink
        return self._add(Finetuning(path, snapshots, part.settings, part.axes, splits, sibling))

    def _scoring(self, snapshot: Snapshot, pairs: MinimalPairs) -> PairScoring:
        if (reading := (pairs, snapshot.tokenizer.fingerprint, snapshot.shape.positions)) not in self._checked:
            check_pairs(pairs, snapshot.tokenizer, snapshot.shape)
            self._checked.add(reading)
        words = "pairs", word(snapshot.objective), re.sub(r"\W+", "_", pairs.name)[:40]
        path = unit_path(self._folder, words, [snapshot.identity, pairs.fingerprint, scorer_of(snapshot.objective)])
        return self._add(PairScoring(path, (snapshot,), pairs, self._design.base.runtime.device))

    def _add(self, unit: U) -> U:
        known = self.units.setdefault(unit.path, unit)
        assert isinstance(known, type(unit))
        return known
