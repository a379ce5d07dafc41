"""What a study compares: a table for each combination of its factors, with the settings of each system in it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from paribus.data.io.yaml_file import Entry, listed, validated
from paribus.engine.config.recipe import each_value, load_settings, parse_override
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import Settings, flatten, keys_where
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.grid.axes import Axes, grid_settings
from paribus.engine.study.changes import FINETUNE, KEYS, Changes
from paribus.engine.study.study_file import CorpusOptions, Levels, StudyFile, SystemEntry, same_level

MAX_ROWS = 1000  # over all tables
MAX_RUNS = 100_000  # of all kinds

_ONLY_ROW = "model"
_FOR_BOTH_STAGES = keys_where(lambda role: role.both_stages)
_SIZES = keys_where(lambda role: role.is_size)


@dataclass(frozen=True)
class DataChoice:
    """How a model's corpus differs from the study's."""

    label: str = ""
    options: tuple[tuple[str, object], ...] = ()  # of `CorpusOptions`


@dataclass(frozen=True)
class ModelDesign:
    settings: Settings
    own: frozenset[str]  # the keys that a factor or a system sets
    is_tuned: bool
    data: DataChoice


@dataclass(frozen=True)
class Part:
    """One model to fine-tune, two together, or a reference."""

    models: tuple[ModelDesign, ...]
    settings: Settings
    axes: Axes
    own: frozenset[str]
    reference: str | None = None


@dataclass(frozen=True)
class SystemDesign:
    condition: str  # the levels of the factors, which name its table
    system: str
    parts: tuple[Part, ...]  # more than one make an ensemble
    levels: tuple[tuple[str, str], ...] = ()  # of each factor, and of the one that names the rows, if one does
    is_named: bool = True  # under `systems`

    @property
    def models(self) -> list[ModelDesign]:
        return [model for part in self.parts for model in part.models]

    @property
    def is_single(self) -> bool:
        return len(self.parts) == 1 and len(self.models) < 2

    @property
    def has_reference(self) -> bool:
        return any(part.reference for part in self.parts)

    def at(self, factors: Collection[str]) -> str:
        """Its levels of those."""
        return _spelled(level for level in self.levels if level[0] in factors)

    def without(self, factors: Collection[str]) -> "SystemDesign":
        """Under the names that it would have in a study which lacks those factors."""
        levels = tuple(level for level in self.levels if level[0] not in factors)
        rows = None if self.is_named else _rows_factor(dict(levels))
        system = self.system if self.is_named else _row_name(rows, dict(levels)[rows]) if rows else _ONLY_ROW
        condition = _spelled(level for level in levels if level[0] != rows)
        return replace(self, condition=condition, system=system, levels=levels)

    def __str__(self) -> str:
        return f"{self.system} ({self.condition})" if self.condition else self.system


@dataclass(frozen=True)
class Design:
    file: StudyFile
    base: Settings
    rows: list[SystemDesign]
    overrides: Sequence[str]  # as on the command line
    varied: list[str]  # the keys in which the rows are meant to differ, as `compare` spells them
    seeds: list[str]  # the factors whose levels are replicates
    sizes: list[str]  # those that set the model's size
    lengths: list[str]  # the others that set the length of pre-training

    def check_size(self, tasks: int) -> None:
        """Work that several systems share counts once."""
        parts = {replace(part, own=frozenset()) for row in self.rows for part in row.parts}
        models = {(model.settings, model.data) for part in parts for model in part.models}
        rates = len(self.file.tune.rates) if self.file.tune else 0
        pretraining = len(models) * (1 + rates)
        finetuning = tasks * (1 + len(self.file.milestones)) * sum(part.axes.size for part in parts)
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
    of_rows = None if file.systems else _rows_factor(factors)
    systems = file.systems or {_ONLY_ROW: SystemEntry()}
    if of_rows:
        systems = {label: SystemEntry(changes) for label, changes in factors[of_rows].items()}
    leaves = [leaf.entries() for system in systems.values() for leaf in system.leaves()]
    for key in given:
        if all(key in leaf for leaf in leaves) and leaves:
            raise UserError(f"Every system of {file.name} sets {key}, so the command line cannot. Edit the study.")
    factors = {name: each for name, each in factors.items() if name == of_rows or not _is_spent(name, each, leaves)}
    of_tables = {name: levels for name, levels in factors.items() if name != of_rows}
    if math.prod(map(len, of_tables.values())) * len(systems) > MAX_ROWS:
        raise UserError(f"{file.name} has more than {MAX_ROWS:,} systems over all its tables. Vary less.")

    base, rows = load_settings(file.recipe, list((file.changes | command).pretrain.values())), []
    for labels in product(*of_tables.values()):
        levels, level = dict(zip(of_tables, labels, strict=True)), Changes()
        for name, label in levels.items():
            level |= factors[name][label]
        builder = _Builder(file, base, level, command)
        for name, system in systems.items():
            if not any(same_level(skip, levels.get(key, "")) for key, skips in system.skip.items() for skip in skips):
                own = tuple((factor, levels.get(factor, name)) for factor in factors)
                row = SystemDesign("", name, builder.parts(system, Changes()), own, is_named=bool(file.systems))
                rows.append(row.without(()))
    if not rows:
        raise UserError(f"{file.name} skips every system in every table.")
    keys = [key for levels in of_tables.values() for level in levels.values() for key in level.entries()]
    keys += [key for leaf in leaves for key in leaf]
    varied = [key if key.startswith(FINETUNE) else f"pretrain.{key}" for key in dict.fromkeys(keys)]
    return Design(file, base, rows, overrides, varied, *_by_kind(factors))


def _by_kind(factors: dict[str, Levels]) -> tuple[list[str], list[str], list[str]]:
    """The factors of seeds, of sizes and of lengths."""
    keys = {name: {key for level in levels.values() for key in level.entries()} for name, levels in factors.items()}
    keys = {name: own for name, own in keys.items() if len(factors[name]) > 1 and "objective" not in own}
    seeds = [name for name, own in keys.items() if own - {f"{FINETUNE}seed"} == {"seed"}]
    sizes = [name for name, own in keys.items() if own.intersection(_SIZES)]
    return seeds, sizes, [name for name, own in keys.items() if own.intersection(LENGTHS) and name not in sizes]


def _levels(entry: Entry) -> Levels:
    values = [entry] if isinstance(entry.value, list) else each_value(entry)
    return {str(one.value): Changes.of([one]) for one in values}


def _rows_factor(factors: Collection[str]) -> str | None:
    """Without `systems`, a table's rows are the objectives, or else the levels of the first factor."""
    return "objective" if "objective" in factors else next(iter(factors), None)


def _row_name(factor: str, label: str) -> str:
    return label if factor == "objective" else f"{factor}={label}"


def _spelled(levels: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{factor}={label}" for factor, label in levels)


def _is_spent(name: str, levels: Levels, leaves: list[dict[str, Entry]]) -> bool:
    """A factor that every system sets tells rows apart, and not tables."""
    if not leaves or not all(name in leaf and not _is_relative(leaf[name]) for leaf in leaves):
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
        models = () if system.reference else tuple(map(self._model, members))
        return (Part(models, settings, axes, frozenset(keys), system.reference),)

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
        is_tuned = bool(self.file.tune and settings.train.steps and not has_rate)
        return ModelDesign(settings, keys, is_tuned, self._data((self.level | own).data))

    def _data(self, lines: dict[str, Entry]) -> DataChoice:
        given = validated(CorpusOptions, {line.key: line for line in lines.values()}, "", self.file.path.parent)
        keys = ["inputs"] * ("corpus" in lines) + ["tokenizer", "train_vocab"] * ("tokenizer" in lines)
        levels = ((line.key.replace("inputs", "corpus"), "+".join(listed(line.value))) for line in lines.values())
        return DataChoice(_spelled(levels), tuple((key, getattr(given, key)) for key in keys))
