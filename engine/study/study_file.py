"""The YAML file of a study."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from paribus import configs
from paribus.data.io.yaml_file import VERSION, Entry, Nested, by_key, check_keys, listed, read_yaml, validated
from paribus.engine.config.recipe import BUILT_IN as RECIPES
from paribus.engine.config.recipe import ENCODING, settings_in
from paribus.engine.config.settings import Count, Positive, Section
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.study.changes import KEYS, Changes

BUILT_IN = {path.stem: path for path in sorted((Path(configs.__file__).parent / "studies").glob("*.yaml"))}

_PLAIN = ("version", "title", "note", "recipe", "tasks", "glue")
_NESTED = ("settings", "finetune", "vary", "systems", "tune", "corpus")


def _beside(folder: Path, text: str, is_path: Callable[[Path], bool] = lambda _: True) -> str:
    """Paths start from the study's own folder. Where `is_path` fails, the text is a name."""
    path = folder / Path(text).expanduser()
    return str(path) if is_path(path) else text


def task_names(given: Sequence[str]) -> list[str]:
    """A study with `none` only pre-trains."""
    return [] if [str(name).lower() for name in given] in (["none"], ["null"], ["~"]) else list(given)


Levels = dict[str, Changes]  # of a factor, by label
_Text = Annotated[str, Field(min_length=1)]
_Path = Annotated[_Text, AfterValidator(lambda text, info: _beside(info.context, text))]
_FileOrName = Annotated[_Text, AfterValidator(lambda text, info: _beside(info.context, text, Path.is_file))]
_PathOrName = Annotated[_Text, AfterValidator(lambda text, info: _beside(info.context, text, Path.exists))]
_Tasks = Annotated[list[_FileOrName], BeforeValidator(lambda value: task_names(listed(value)))]


class Tune(Section):
    rates: list[Positive] = Field(min_length=2, description="two or more rates above 0, as in [1e-4, 3e-4]")
    steps: Count


class CorpusOptions(Section):
    inputs: Annotated[tuple[_Path, ...], BeforeValidator(listed)] = ()
    tokenizer: _PathOrName | None = None
    train_vocab: int | None = None
    validation: float = 0.01


@dataclass(frozen=True)
class SystemEntry:
    changes: Changes = field(default_factory=Changes)
    kind: Literal["single", "joint", "ensemble"] = "single"
    members: tuple["SystemEntry", ...] = ()
    skip: dict[str, list[str]] = field(default_factory=dict)  # the levels of each factor at which it is left out


class StudyFile(BaseModel, frozen=True):
    name: str  # as the user gave it
    version: str = VERSION
    title: _Text
    note: str = ""
    recipe: _FileOrName = Field(description=f"a YAML file or one of {', '.join(RECIPES)}")
    changes: Changes
    factors: dict[str, Levels]
    systems: dict[str, SystemEntry]
    tune: Tune | None
    tasks: _Tasks = Field(EIGHT, description="one or more names or files, as in [rte, reviews.yaml], or none")
    corpus: CorpusOptions
    glue: _Path | None = None


def read_study(name: str) -> StudyFile:
    path = Path(name).expanduser() if Path(name).expanduser().is_file() else BUILT_IN.get(name)
    if path is None:
        raise UserError(f"The study '{name}' is neither a file nor one of {', '.join(BUILT_IN)}.")
    top, folder = by_key(read_yaml(path, name, ENCODING).below()), path.parent
    for key in top.keys() & KEYS:
        raise UserError(f"{top[key].origin}: {key} is a setting. Put it under `settings`, or in a system.")
    check_keys(top, (*_PLAIN, *_NESTED))
    settings, finetune, vary, rows, tune, corpus = (top.pop(key, Entry(key, "", name)) for key in _NESTED)

    factors = {key: _levels(line, folder) for key, line in by_key(vary.below()).items()}
    systems: dict[str, SystemEntry] = {}
    for key, line in by_key(rows.below()).items():
        systems[key] = _system(line, systems, factors, folder)
    is_short = corpus.value and not isinstance(corpus.value, Nested)
    options = {"inputs": corpus} if is_short else by_key(corpus.below())
    parts = {
        "changes": _changes([*settings.below(), finetune], folder),
        "tune": validated(Tune, by_key(tune.below()), tune.origin) if tune.value else None,
        "corpus": validated(CorpusOptions, options, corpus.origin, folder),
    }
    return validated(
        StudyFile, top, name, folder, name=name, title=path.stem, factors=factors, systems=systems, **parts
    )


def same_level(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return first == second


def _changes(lines: Iterable[Entry], folder: Path) -> Changes:
    changes = Changes.of(settings_in(lines, KEYS))
    if (init := changes.pretrain.get("init")) and isinstance(init.value, str):
        changes.pretrain["init"] = init._replace(value=_beside(folder, init.value, Path.is_dir))
    return changes


def _compared(lines: Iterable[Entry], folder: Path) -> Changes:
    """The changes of a level or a system."""
    changes = _changes(lines, folder)
    for key, entry in changes.entries().items():
        if KEYS[key].changes != "results":
            raise UserError(f"{entry.origin}: {key} changes no result, so it holds for the whole study. Move it.")
    return changes


def _levels(factor: Entry, folder: Path) -> Levels:
    """A setting with a list of values, or a name of the user's with named groups of settings."""
    if isinstance(factor.value, Nested):
        groups = [(line.key, line.below()) for line in factor.below()]
    else:
        takes_mapping = factor.key in KEYS and KEYS[factor.key].takes_mapping
        items = [item.inline() if takes_mapping else item for item in factor.items()]
        groups = [(",".join(_texts(item)), [item]) for item in items]
    if not groups or len(dict(groups)) < len(groups):
        raise UserError(f"{factor.origin}: list each value of {factor.key[:100]} once.")
    return {label: _compared(lines, folder) for label, lines in groups}


def _system(line: Entry, earlier: dict[str, SystemEntry], factors: dict[str, Levels], folder: Path) -> SystemEntry:
    lines = by_key(line.below())
    joint, ensemble, skip = (lines.pop(key, None) for key in ("joint", "ensemble", "skip"))
    changes, skipped = _compared(lines.values(), folder), _skipped(skip, factors) if skip else {}
    if (group := joint or ensemble) is None:
        return SystemEntry(changes, skip=skipped)

    members = []
    for item in group.items():
        if isinstance(item.value, Nested):
            members.append(_system(item, earlier, factors, folder))
        elif (name := str(item.value)) in earlier:
            members.append(earlier[name])
        else:
            raise UserError(f"{item.origin}: no system above is named '{name[:100]}'. Name one, or give settings.")
    if (joint and ensemble) or any(member.kind in ("ensemble", group.key) for member in members):
        raise UserError(f"{group.origin}: an ensemble takes single or joint models, and `joint` takes single ones.")
    if not 2 <= len(members) <= (2 if joint else 32):
        raise UserError(f"{group.origin}: `{group.key}` takes {'two' if joint else '2 to 32'} members.")
    return SystemEntry(changes, "joint" if joint else "ensemble", tuple(members), skipped)


def _skipped(skip: Entry, factors: dict[str, Levels]) -> dict[str, list[str]]:
    lines = by_key(skip.below())
    for factor, line in lines.items():
        for label in _texts(line):
            if not any(same_level(label, level) for level in factors.get(factor, ())):
                raise UserError(f"{line.origin}: `vary` has no {factor[:100]} of {label[:100]} to skip.")
    return {factor: _texts(line) for factor, line in lines.items()}


def _texts(line: Entry) -> list[str]:
    texts = listed(line.value)
    if not texts or not all(text and isinstance(text, str) for text in texts):
        raise UserError(f"{line.origin}: expected a word, a number or a plain list for {line.key[:100]}.")
    return texts
