"""The YAML file of a study. As in a recipe, every scalar is read as text and typed by its key."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import yaml
from pydantic import Field, ValidationError

from paribus import configs
from paribus.engine.config.recipe import BUILT_IN as RECIPES
from paribus.engine.config.recipe import compose, node_value
from paribus.engine.config.settings import Count, Positive, Section
from paribus.engine.core.exceptions import UserError, first_fault
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.study.changes import Changes, read_entries, refuse_runtime

BUILT_IN = {path.stem: path for path in sorted((Path(configs.__file__).parent / "studies").glob("*.yaml"))}
VERSION = "1"

_TEXTS = ("version", "title", "note", "recipe", "glue")
_KEYS = (*_TEXTS, "settings", "finetune", "vary", "systems", "tune", "tasks", "corpus")

S = TypeVar("S", bound=Section)
Levels = dict[str, Changes]  # of a factor, by label


class Tune(Section):
    rates: Annotated[list[Positive], Field(min_length=2)]
    steps: Count


class CorpusOptions(Section):
    inputs: tuple[str, ...] = ()
    tokenizer: str | None = None
    train_vocab: int | None = None
    validation: float = 0.01


@dataclass(frozen=True)
class SystemEntry:
    changes: Changes = field(default_factory=Changes)
    kind: Literal["single", "joint", "ensemble"] = "single"
    members: tuple["SystemEntry", ...] = ()
    skip: dict[str, list[str]] = field(default_factory=dict)  # the levels of each factor at which it is left out


@dataclass(frozen=True)
class StudyFile:
    name: str  # as the user gave it
    title: str
    note: str
    recipe: str
    changes: Changes
    factors: dict[str, Levels]
    systems: dict[str, SystemEntry]
    tune: Tune | None
    tasks: list[str]
    corpus: CorpusOptions
    glue: Path | None


class _Line(NamedTuple):
    key: str
    node: yaml.Node
    origin: str


def read_study(name: str) -> StudyFile:
    path = Path(name).expanduser() if Path(name).expanduser().is_file() else BUILT_IN.get(name)
    if path is None:
        raise UserError(f"The study '{name}' is neither a file nor one of {', '.join(BUILT_IN)}.")
    if (root := compose(path, name)) is None:
        raise UserError(f"The study {name} is empty. Start from a copy of {BUILT_IN['mini']}.")
    return _Reader(name, path).study(_Line("a study", root, f"{name}, line {root.start_mark.line + 1}"))


def same_level(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return first == second


class _Reader:
    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path = name, path

    def study(self, root: _Line) -> StudyFile:
        top = self._lines(root, _KEYS)
        texts = {key: _text(top[key]) for key in _TEXTS if key in top}
        if texts.get("version", VERSION) not in (VERSION, f"{VERSION}.0"):
            raise UserError(f"{top['version'].origin}: this paribus reads version {VERSION} of a study. Upgrade it.")
        if "recipe" not in texts:
            raise UserError(f"{self._name} has no `recipe`. Name a YAML file or one of {', '.join(RECIPES)}.")
        settings = [*self._lines(top.get("settings")).values(), *([top["finetune"]] if "finetune" in top else [])]
        factors = {name: self._levels(line) for name, line in self._lines(top.get("vary")).items()}
        systems: dict[str, SystemEntry] = {}
        for name, line in self._lines(top.get("systems")).items():
            systems[name] = self._system(line, systems, factors, ("single", "joint", "ensemble"))
        return StudyFile(
            name=self._name,
            title=texts.get("title", self._path.stem),
            note=texts.get("note", ""),
            recipe=self._beside(texts["recipe"], Path.is_file),
            changes=self._changes(settings),
            factors=factors,
            systems=systems,
            tune=self._section(top["tune"], Tune, lists=["rates"]) if "tune" in top else None,
            tasks=[self._beside(task, Path.is_file) for task in _texts(top["tasks"])] if "tasks" in top else EIGHT,
            corpus=self._corpus(top.get("corpus")),
            glue=Path(self._beside(texts["glue"])) if "glue" in texts else None,
        )

    def _lines(self, parent: _Line | None, keys: Collection[str] = ()) -> dict[str, _Line]:
        """The `key: value` lines below `parent`."""
        if parent is None or parent.node.value == "":
            return {}
        if not isinstance(parent.node, yaml.MappingNode):
            raise UserError(f"{parent.origin}: expected `key: value` lines for {parent.key[:100]}.")
        lines: dict[str, _Line] = {}
        for name, node in parent.node.value:
            origin = f"{self._name}, line {name.start_mark.line + 1}"
            key = _text(_Line("a key", name, origin))
            if keys and key not in keys:
                nearest = get_close_matches(key.lower()[:100], keys, n=1)
                advice = f"The nearest is `{nearest[0]}`" if nearest else f"The keys are {', '.join(keys)}"
                raise UserError(f"{origin}: `{key[:100]}` is not a key of {parent.key}. {advice}.")
            if key in lines:
                raise UserError(f"{origin}: `{key[:100]}` is already set in {lines[key].origin}.")
            lines[key] = _Line(key, node, origin)
        return lines

    def _changes(self, lines: Collection[_Line]) -> Changes:
        entries = [entry for line in lines for entry in read_entries(*line, self._name)]
        return Changes.of(
            entry._replace(value=self._beside(entry.value, Path.is_dir))
            if entry.key == "init" and isinstance(entry.value, str)
            else entry
            for entry in entries
        )

    def _levels(self, factor: _Line) -> Levels:
        """A setting with a list of values, or a name of the user's with named groups of settings."""
        if isinstance(factor.node, yaml.MappingNode):
            groups = [(label, list(self._lines(line).values())) for label, line in self._lines(factor).items()]
        else:
            groups = [(",".join(_texts(item)), [item]) for item in _items(factor)]
        if not groups or len(dict(groups)) < len(groups):
            raise UserError(f"{factor.origin}: list each value of {factor.key[:100]} once.")
        return {label: refuse_runtime(self._changes(lines)) for label, lines in groups}

    def _system(
        self, line: _Line, earlier: dict[str, SystemEntry], factors: dict[str, Levels], kinds: tuple[str, ...]
    ) -> SystemEntry:
        lines = self._lines(line)
        joint, ensemble, skip = (lines.pop(key, None) for key in ("joint", "ensemble", "skip"))
        changes, skipped = refuse_runtime(self._changes(lines.values())), self._skipped(skip, factors)
        if (group := joint or ensemble) is None:
            return SystemEntry(changes, skip=skipped)
        if (joint and ensemble) or group.key not in kinds:
            raise UserError(f"{group.origin}: an ensemble takes single or joint models, and `joint` takes single ones.")

        members, below = [], kinds[: kinds.index(group.key)]
        for item in _items(group):
            if isinstance(item.node, yaml.MappingNode):
                members.append(self._system(item, earlier, factors, below))
            elif (name := _text(item)) not in earlier:
                raise UserError(f"{item.origin}: no system above is named '{name[:100]}'. Name one, or give settings.")
            elif earlier[name].kind not in below:
                raise UserError(f"{item.origin}: '{name}' is itself made of models. Give those in its place.")
            else:
                members.append(earlier[name])
        if not 2 <= len(members) <= (2 if joint else 32):
            raise UserError(f"{group.origin}: `{group.key}` takes {'two' if joint else '2 to 32'} members.")
        return SystemEntry(changes, "joint" if joint else "ensemble", tuple(members), skipped)

    def _skipped(self, skip: _Line | None, factors: dict[str, Levels]) -> dict[str, list[str]]:
        lines = self._lines(skip)
        for factor, line in lines.items():
            for label in _texts(line):
                if not any(same_level(label, level) for level in factors.get(factor, ())):
                    raise UserError(f"{line.origin}: `vary` has no {factor[:100]} of {label[:100]} to skip.")
        return {factor: _texts(line) for factor, line in lines.items()}

    def _corpus(self, line: _Line | None) -> CorpusOptions:
        if line is None:
            return CorpusOptions()
        is_short = not isinstance(line.node, yaml.MappingNode)
        options = (
            CorpusOptions(inputs=tuple(_texts(line))) if is_short else self._section(line, CorpusOptions, ["inputs"])
        )
        tokenizer = options.tokenizer and self._beside(options.tokenizer, Path.exists)
        return options.model_copy(update={"inputs": tuple(map(self._beside, options.inputs)), "tokenizer": tokenizer})

    def _section(self, parent: _Line, model: type[S], lists: Collection[str]) -> S:
        lines = self._lines(parent, list(model.model_fields))
        try:
            return model.model_validate({key: (_texts if key in lists else _text)(at) for key, at in lines.items()})
        except ValidationError as error:
            origin = lines.get(str(error.errors()[0]["loc"][0]), parent).origin
            raise UserError(f"{origin}: {parent.key}.{first_fault(error)}.") from error

    def _beside(self, text: str, is_path: Callable[[Path], bool] = lambda _: True) -> str:
        """Paths start from the study's own folder. Where `is_path` fails, the text is a name."""
        path = self._path.parent / Path(text).expanduser()
        return str(path) if is_path(path) else text


def _items(line: _Line) -> list[_Line]:
    nodes = line.node.value if isinstance(line.node, yaml.SequenceNode) else [line.node]
    return [line._replace(node=node) for node in nodes]


def _text(line: _Line) -> str:
    if not isinstance(line.node, yaml.ScalarNode) or not line.node.value.strip():
        raise UserError(f"{line.origin}: expected a word or a number for {line.key[:100]}.")
    return str(line.node.value).strip()


def _texts(line: _Line) -> list[str]:
    if not node_value(line.node, line.key, line.origin) and line.node.value not in ("none", "null"):
        raise UserError(f"{line.origin}: {line.key[:100]} is empty. Give a value, or remove the line.")
    return [_text(item) for item in _items(line)]
