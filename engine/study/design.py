"""What a study compares: a table for each combination of its factors, with the settings of each system in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from paribus.data.io.yaml_file import Entry
from paribus.engine.config.recipe import each_value, load_settings, parse_override
from paribus.engine.config.settings import Settings, flatten, keys_where
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.grid.axes import Axes, grid_settings
from paribus.engine.study.changes import FINETUNE, KEYS, Changes
from paribus.engine.study.study_file import Levels, StudyFile, SystemEntry, same_level

MAX_ROWS = 1000  # over all tables
MAX_RUNS = 100_000  # of all kinds

_FOR_BOTH_STAGES = keys_where(lambda role: role.both_stages)


@dataclass(frozen=True)
class ModelDesign:
    settings: Settings
    own: frozenset[str]  # the keys that a factor or a system sets
    is_tuned: bool


@dataclass(frozen=True)
class Part:
    """One model to fine-tune, or two together."""

    models: tuple[ModelDesign, ...]
    settings: Settings
    axes: Axes
    own: frozenset[str]


@dataclass(frozen=True)
class SystemDesign:
    condition: str  # the levels of the factors, which name its table
    system: str
    parts: tuple[Part, ...]  # more than one make an ensemble

    def __str__(self) -> str:
        return f"{self.system} ({self.condition})" if self.condition else self.system


@dataclass(frozen=True)
class Design:
    file: StudyFile
    base: Settings
    rows: list[SystemDesign]
    varied: list[str]  # the keys in which the rows are meant to differ, as `compare` spells them

    def check_size(self, tasks: int) -> None:
        """Work that several systems share counts once."""
        parts = {replace(part, own=frozenset()) for row in self.rows for part in row.parts}
        models = {model.settings for part in parts for model in part.models}
        rates = len(self.file.tune.rates) if self.file.tune else 0
        pretraining, finetuning = len(models) * (1 + rates), tasks * sum(part.axes.size for part in parts)
        if pretraining + finetuning > MAX_RUNS:
            raise UserError(
                f"{self.file.name} has {finetuning:,} fine-tuning runs and up to {pretraining:,} of pre-training. "
                f"The limit is {MAX_RUNS:,} in all. Vary less, or give it fewer --tasks at a time."
            )


def design_of(file: StudyFile, overrides: Sequence[str]) -> Design:
    """Later sources win: the recipe, the file's settings, a factor's level, the command line, a system."""
    given = {entry.key: entry for entry in (parse_override(text, KEYS) for text in overrides)}
    factors = {name: _levels(given.pop(name)) if name in given else levels for name, levels in file.factors.items()}
    command = Changes.of(given.values())
    systems = file.systems or _systems_from(factors)
    leaves = [leaf.entries() for system in systems.values() for leaf in _leaves(system)]
    for key in given:
        if all(key in leaf for leaf in leaves):
            raise UserError(f"Every system of {file.name} sets {key}, so the command line cannot. Edit the study.")
    factors = {name: levels for name, levels in factors.items() if not _is_spent(name, levels, leaves)}
    if math.prod(map(len, factors.values())) * len(systems) > MAX_ROWS:
        raise UserError(f"{file.name} has more than {MAX_ROWS:,} systems over all its tables. Vary less.")

    base, rows = load_settings(file.recipe, list((file.changes | command).pretrain.values())), []
    for labels in product(*factors.values()):
        levels, level = dict(zip(factors, labels, strict=True)), Changes()
        for name, label in levels.items():
            level |= factors[name][label]
        builder = _Builder(file, base, level, command)
        condition = ", ".join(f"{name}={label}" for name, label in levels.items())
        for name, system in systems.items():
            if not any(same_level(skip, levels.get(key, "")) for key, skips in system.skip.items() for skip in skips):
                rows.append(SystemDesign(condition, name, builder.parts(system, Changes())))
    if not rows:
        raise UserError(f"{file.name} skips every system in every table.")
    keys = [key for levels in factors.values() for level in levels.values() for key in level.entries()]
    keys += [key for leaf in leaves for key in leaf]
    varied = [key if key.startswith(FINETUNE) else f"pretrain.{key}" for key in dict.fromkeys(keys)]
    return Design(file, base, rows, varied)


def _levels(entry: Entry) -> Levels:
    values = [entry] if isinstance(entry.value, list) else each_value(entry)
    return {str(one.value): Changes.of([one]) for one in values}


def _systems_from(factors: dict[str, Levels]) -> dict[str, SystemEntry]:
    """Without `systems`, a table's rows are the objectives, or else the levels of the first factor."""
    if not factors:
        return {"model": SystemEntry()}
    name = "objective" if "objective" in factors else next(iter(factors))
    prefix = "" if name == "objective" else f"{name}="
    return {prefix + label: SystemEntry(changes) for label, changes in factors.pop(name).items()}


def _leaves(system: SystemEntry) -> list[Changes]:
    """The changes that make each of its models."""
    return [leaf | system.changes for member in system.members for leaf in _leaves(member)] or [system.changes]


def _is_spent(name: str, levels: Levels, leaves: list[dict[str, Entry]]) -> bool:
    """A factor that every system sets tells rows apart, and not tables."""
    if not all(name in leaf and not _is_relative(leaf[name]) for leaf in leaves):
        return False
    for label in levels:
        if not any(same_level(label, str(leaf[name].value)) for leaf in leaves):
            raise UserError(f"`vary` lists {name}={label}, which no system uses. Add a system, or drop the value.")
    return True


def _is_relative(entry: Entry) -> bool:
    return (
        entry.key == "seed" and isinstance(entry.value, str) and entry.value[:1] == "+" and entry.value[1:].isdecimal()
    )


@dataclass(frozen=True)
class _Builder:
    file: StudyFile
    base: Settings
    level: Changes
    command: Changes

    def parts(self, system: SystemEntry, outer: Changes) -> tuple[Part, ...]:
        changes = system.changes | outer
        if system.kind == "ensemble":
            return tuple(part for member in system.members for part in self.parts(member, changes))
        members = [member.changes | changes for member in system.members] or [changes]
        own = members[0] | members[-1]
        for key, entry in members[0].finetune.items():
            if entry.value != own.finetune.get(key, entry).value:
                raise UserError(f"{entry.origin}: two `joint` models differ in finetune.{key}. Set it for the pair.")
        entries = self._shared | (self.file.changes | self.level | self.command | own).finetune
        settings, axes = grid_settings(list(entries.values()))
        if settings.model.combine and len(members) == 1:
            if "model.combine" in own.finetune:
                raise UserError(f"{own.finetune['model.combine'].origin}: model.combine is for a `joint` system.")
            settings, axes = grid_settings([entry for key, entry in entries.items() if key != "model.combine"])
        keys = {*self.level.finetune, *own.finetune}
        keys |= {key for key in _FOR_BOTH_STAGES if key in (self.file.changes | self.command).finetune}
        return (Part(tuple(map(self._model, members)), settings, axes, frozenset(keys)),)

    @property
    def _shared(self) -> dict[str, Entry]:
        values = flatten(self.base)
        return {key: Entry(key, values[key], self.file.name) for key in _FOR_BOTH_STAGES}

    def _model(self, own: Changes) -> ModelDesign:
        common = self.file.changes | self.level | self.command
        if (seed := own.pretrain.get("seed")) and _is_relative(seed):
            value = load_settings(self.file.recipe, list(common.pretrain.values())).seed + int(str(seed.value))
            own = replace(own, pretrain=own.pretrain | {"seed": seed._replace(value=str(value))})
        settings = load_settings(self.file.recipe, list((common | own).pretrain.values()))
        if settings.model.combine:
            raise UserError("model.combine is for fine-tuning two models together. Write finetune.model.combine.")
        keys = frozenset((self.level | own).pretrain)
        has_rate = "optim.lr" in keys or "optim.lr" in self.command.pretrain
        return ModelDesign(settings, keys, is_tuned=bool(self.file.tune and settings.train.steps and not has_rate))
