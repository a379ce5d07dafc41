"""From a study's design and data to its units of work. Systems that need the same work get the same unit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import why_no_validation
from paribus.data.io.files import json_digest
from paribus.data.loader.objectives.notation import mapping, plain, word
from paribus.data.tasks.catalog import Task
from paribus.engine.config.phases import check_phases
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import FIELDS, ROLES, Settings, defining, flatten, keys_where, unused, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.grid.axes import KEYS as AXES
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.splits import Splits
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import hash_weights
from paribus.engine.runs.sources import open_model
from paribus.engine.study.design import Design, ModelDesign, Part, SystemDesign
from paribus.engine.study.shared_phases import plan_sharing
from paribus.engine.study.study_folder import Folder
from paribus.engine.study.units import Finetuning, Pretraining, RateTrial, Sharing, Unit
from paribus.engine.train.plan import check_length, check_words, shape_from, with_shape
from paribus.engine.train.pretraining import with_steps

TRIAL_WARMUP = 0.1

U = TypeVar("U", bound=Unit)


@dataclass(frozen=True, eq=False)
class System:
    row: SystemDesign
    grids: dict[str, tuple[Finetuning, ...]]  # by task, one for each part
    models: list[Pretraining]


@dataclass(frozen=True)
class Study:
    design: Design
    folder: Folder
    corpus: Corpus
    tasks: list[Task]
    systems: list[System]
    units: list[Unit]  # each after those that it needs, and all pre-training first
    sharing: dict[Pretraining, Sharing]  # of the models that have a part in it

    @property
    def models(self) -> list[Pretraining]:
        return list(dict.fromkeys(model for system in self.systems for model in system.models))

    def label(self, model: Pretraining) -> str:
        """Its objective, and the settings that set it apart from the study's base."""
        base, own, idle = flatten(self.design.base), flatten(model.settings), unused(model.settings)
        shown = [key.removeprefix("pretrain.") for key in self.design.varied if key.startswith("pretrain.")]
        apart = [key for key in dict.fromkeys(shown) if key not in ("objective", *idle) and own[key] != base[key]]
        if self.design.file.tune and model.settings.train.steps and not model.needs:  # a trial, or a given rate
            apart = list(dict.fromkeys([*apart, "optim.lr"]))
        return plain(", ".join([model.settings.objective, *(f"{key}={own[key]}" for key in apart)]))


def plan_study(design: Design, folder: Folder, corpus: Corpus, tasks: Sequence[Splits]) -> Study:
    planner = _Planner(design, folder, corpus)
    systems = [planner.system(row, tasks) for row in design.rows]
    units = sorted(planner.units.values(), key=lambda unit: isinstance(unit, Finetuning))
    models = [unit for unit in units if type(unit) is Pretraining]
    sharing = plan_sharing(models, lambda model: planner.with_steps(model.settings, model.shape))
    return Study(design, folder, corpus, [splits.task for splits in tasks], systems, units, sharing)


def unit_path(folder: Folder, words: Sequence[str], identity: object) -> Path:
    return folder.units / "-".join([*words, json_digest(identity)[:10]])


def _identity(settings: Settings, own: Collection[str], left_out: Collection[str] = ()) -> dict[str, Any]:
    """Defaults are left out, so that a setting which a later release adds renames nothing.

    So is a choice that the study's folder makes once for all its units, unless it is among the unit's `own` keys.
    """
    values = {key: value for key, value in defining(settings).items() if value != FIELDS[key].default}
    return {key: value for key, value in values.items() if key not in left_out and (key in own or not ROLES[key].kept)}


class _Planner:
    def __init__(self, design: Design, folder: Folder, corpus: Corpus) -> None:
        self.units: dict[Path, Unit] = {}
        self._design, self._folder, self._corpus = design, folder, corpus
        self._capped: dict[tuple[str, int], Splits] = {}
        self._start_of = cache(self._open)
        self._model = cache(self._pretraining)
        self.with_steps = cache(partial(with_steps, corpus=corpus))

    def system(self, row: SystemDesign, tasks: Sequence[Splits]) -> System:
        models = dict.fromkeys(self._model(model) for part in row.parts for model in part.models)
        return System(row, {splits.task.name: self._grids(row, splits) for splits in tasks}, list(models))

    def _grids(self, row: SystemDesign, splits: Splits) -> tuple[Finetuning, ...]:
        grids = tuple(self._grid(row, part, splits) for part in row.parts)
        if len(set(grids)) < len(grids):
            raise UserError(f"The ensemble {row} has the same member twice. Give one of them `seed: +1`.")
        if len({grid.splits.fingerprint for grid in grids}) > 1:
            raise UserError(f"The members of {row} are fine-tuned on different rows. Give them the same.")
        if not set.intersection(*(set(grid.axes.seeds) for grid in grids)):
            raise UserError(f"The members of {row} have no fine-tuning seed in common, so they cannot be paired.")
        return grids

    def _grid(self, row: SystemDesign, part: Part, splits: Splits) -> Finetuning:
        models = tuple(map(self._model, part.models))
        if len({model.shape for model in models}) > 1:
            raise UserError(f"The two models of {row} differ in shape, so they cannot be fine-tuned together.")
        check_length(part.settings.train.seq_len, models[0].shape, "finetune.train.seq_len")
        if (size := (splits.task.name, part.settings.train.rows_of(splits.size))) not in self._capped:
            self._capped[size] = splits.capped(part.settings.train)
        splits, task = self._capped[size], splits.task
        # A grid can grow, so its axes name it only where they tell systems apart.
        axes = {key: getattr(part.axes, name) for key, name in AXES.items() if key in part.own}
        in_fingerprint = keys_where(lambda role: "task" in role.moves)  # the rows that they pick are in `data`
        settings = _identity(part.settings, part.own, (*in_fingerprint, *AXES)) | axes
        data = splits.fingerprint, task.metric, task.labels, task.score_range
        words = "glue", *(word(model.settings.objective) for model in models), task.name
        identity = [[model.path.name for model in models], settings, data]
        path, sibling = unit_path(self._folder, words, identity), None
        if (stored := Grid(path).record()) and not part.axes.includes(stored.searches[0].axes):
            path, sibling = unit_path(self._folder, words, [*identity, part.axes.trials()]), path  # it cannot shrink
        return self._add(Finetuning(path, models, part.settings, part.axes, splits, sibling))

    def _pretraining(self, model: ModelDesign) -> Pretraining:
        trials: list[RateTrial] = []
        if model.is_tuned and (tune := self._design.file.tune):
            if not self._corpus.shards("validation"):
                raise UserError(
                    f"`tune` picks by validation loss, and {self._corpus.path} has no validation split. "
                    + why_no_validation(self._corpus)
                )
            # Models that differ only in length or seed share their trials.
            short = dict.fromkeys(LENGTHS) | {"train.steps": tune.steps, "optim.warmup": TRIAL_WARMUP}
            short |= {"seed": self._design.base.seed, "runtime.keep_checkpoints": 1}
            if model.settings.earlier_phases:  # a trial has them in the same proportions
                steps = self.with_steps(model.settings, self._start(model.settings)[0]).train.steps
                shares = [(name, n if n < 1 else n / steps) for name, n in model.settings.earlier if steps]
                short["earlier_phases"] = mapping(shares) if shares else None
                check_phases(updated(model.settings, short), "That is in a rate trial, so raise tune.steps.")
            for rate in sorted(set(tune.rates)):
                trials.append(self._run(RateTrial, updated(model.settings, short | {"optim.lr": rate}), model.own, ()))
        return self._run(Pretraining, model.settings, model.own, tuple(trials))

    def _run(self, kind: type[U], settings: Settings, own: Collection[str], trials: tuple[RateTrial, ...]) -> U:
        assert issubclass(kind, Pretraining)
        corpus, (shape, weights) = self._corpus, self._start(settings)
        check_length(settings.train.seq_len, shape, "train.seq_len")
        check_words(settings.mask.in_validation, corpus.tokenizer)
        self.with_steps(settings, shape)  # for what it refuses
        values = _identity(with_shape(settings, shape), own, ("init", "optim.lr") if trials else ("init",))
        identity = values, weights, corpus.fingerprint, corpus.tokenizer.fingerprint, [t.path.name for t in trials]
        path = unit_path(
            self._folder, ("tune" if kind is RateTrial else "pretrain", word(settings.objective)), identity
        )
        return self._add(kind(path, settings, shape, corpus.path, trials))

    def _start(self, settings: Settings) -> tuple[Shape, str | None]:
        """The shape, and the hash of any weights that are given."""
        if settings.init:
            return self._start_of(settings.init)
        return shape_from(settings, self._corpus.tokenizer.size), None

    def _open(self, init: str) -> tuple[Shape, str]:
        source = open_model(init)
        source.require_vocabulary(self._corpus.tokenizer, self._corpus.path)
        return source.shape, hash_weights(source.weights)

    def _add(self, unit: U) -> U:
        known = self.units.setdefault(unit.path, unit)
        assert isinstance(known, type(unit))
        return known
