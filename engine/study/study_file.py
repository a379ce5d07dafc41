"""The YAML file of a study."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from paribus import configs
from paribus.data.demo.python_docs import TEXT
from paribus.data.io.yaml_file import VERSION, Entry, Nested, by_key, check_keys, listed, read_yaml, validated
from paribus.engine.config.recipe import BUILT_IN as RECIPES
from paribus.engine.config.recipe import ENCODING, settings_in
from paribus.engine.config.settings import Count, Positive, Section
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.study.changes import KEYS, Changes
from paribus.engine.watch.roster import read_roster

BUILT_IN = {path.stem: path for path in sorted((Path(configs.__file__).parent / "studies").glob("*.yaml"))}

_PLAIN = ("version", "title", "note", "recipe", "tasks", "glue", "pairs", "milestones", "plot")
_NESTED = ("settings", "finetune", "vary", "systems", "tune", "corpus")
_DATA_FACTORS = {"inputs": "corpus", "tokenizer": "tokenizer", "train_vocab": "tokenizer"}  # by option of the corpus

Scale = Literal["tokens", "flops", "parameters"]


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
_Input = Annotated[
    _Text, AfterValidator(lambda text, info: _beside(info.context, text, lambda path: text != TEXT or path.exists()))
]
_FileOrName = Annotated[_Text, AfterValidator(lambda text, info: _beside(info.context, text, Path.is_file))]
_PathOrName = Annotated[_Text, AfterValidator(lambda text, info: _beside(info.context, text, Path.exists))]
_Tasks = Annotated[list[_FileOrName], BeforeValidator(lambda value: task_names(listed(value)))]
_Scales = Annotated[list[Scale], BeforeValidator(lambda value: [str(each).lower() for each in listed(value)])]


def _steps_or_share(length: float) -> float:
    if length > 1 and length % 1:
        raise ValueError
    return length


_Lengths = Annotated[list[Annotated[Positive, AfterValidator(_steps_or_share)]], BeforeValidator(listed)]


class Tune(Section):
    rates: list[Positive] = Field(min_length=2, description="two or more rates above 0, as in [1e-4, 3e-4]")
    steps: Count


class CorpusOptions(Section):
    inputs: Annotated[tuple[_Input, ...], BeforeValidator(listed)] = ()
    tokenizer: _PathOrName | None = None
    train_vocab: int | None = None
    cased: bool = False
    validation: float = 0.01


@dataclass(frozen=True)
class SystemEntry:
    changes: Changes = field(default_factory=Changes)
    kind: Literal["single", "joint", "ensemble"] = "single"
    members: tuple["SystemEntry", ...] = ()
    skip: dict[str, list[str]] = field(default_factory=dict)  # the levels of each factor at which it is left out
    reference: str | None = None  # a model that was pre-trained elsewhere

    def leaves(self) -> list[Changes]:
        """The changes that make each model which the study trains for it."""
        if self.members or self.reference:
            return [leaf | self.changes for member in self.members for leaf in member.leaves()]
        return [self.changes]


class StudyFile(BaseModel, frozen=True):
    name: str  # as the user gave it
    path: Path  # for a study's own copy, that of the original
    content: bytes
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
    pairs: Annotated[list[_Path], BeforeValidator(listed)] = Field([], description="one or more files or folders")
    milestones: _Lengths = Field([], description="whole steps, or shares of the run below 1, as in [0.25, 0.5]")
    plot: _Scales = Field([], description="one or more of tokens, flops and parameters")


def read_study(name: str) -> StudyFile:
    path = Path(name).expanduser() if Path(name).expanduser().is_file() else BUILT_IN.get(name)
    if path is None:
        raise UserError(f"The study '{name}' is neither a file nor one of {', '.join(BUILT_IN)}.")
    top, content = by_key(read_yaml(path, name, ENCODING).below()), path.read_bytes()
    folder = (path := _original(path)).parent
    for key in top.keys() & KEYS:
        raise UserError(f"{top[key].origin}: {key} is a setting. Put it under `settings`, or in a system.")
    check_keys(top, (*_PLAIN, *_NESTED))
    settings, finetune, vary, rows, tune, corpus = (top.pop(key, Entry(key, "", name)) for key in _NESTED)

    factors = {key: _levels(line, folder) for key, line in by_key(vary.below()).items()}
    systems: dict[str, SystemEntry] = {}
    for key, line in by_key(rows.below()).items():
        systems[key] = _system(line, systems, factors, folder)
    parts = {
        "changes": _changes([*settings.below(), finetune], folder),
        "tune": validated(Tune, by_key(tune.below()), tune.origin) if tune.value else None,
        "corpus": validated(CorpusOptions, by_key(_corpus_lines(corpus)), corpus.origin, folder),
        "factors": factors,
        "systems": systems,
    }
    return validated(StudyFile, top, name, folder, name=name, path=path, content=content, title=path.stem, **parts)


def _original(path: Path) -> Path:
    """The copy that a study's folder keeps has the paths and the title of the file that it was made from."""
    with suppress(UserError):
        if (roster := read_roster(path.parent)) and (copy := roster.copies.get(path.name)):
            return Path(copy.source)
    return path


def _corpus_lines(line: Entry) -> list[Entry]:
    """`corpus: PATH` is short for its `inputs`."""
    if line.key != "corpus":
        return [line._replace(key=line.key.removeprefix("corpus."))]
    return [line._replace(key="inputs")] if line.value and not isinstance(line.value, Nested) else line.below()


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
    lines = list(lines)
    of_data = [line for line in lines if line.key.removeprefix("corpus.") in ("corpus", *_DATA_FACTORS)]
    changes = _changes([line for line in lines if line not in of_data], folder)
    for key, entry in changes.entries().items():
        if KEYS[key].changes != "results":
            raise UserError(f"{entry.origin}: {key} changes no result, so it holds for the whole study. Move it.")
    options = by_key(option for line in of_data for option in _corpus_lines(line))
    check_keys(options, _DATA_FACTORS)
    validated(CorpusOptions, options, "", folder)
    if options.keys() >= {"tokenizer", "train_vocab"}:
        raise UserError(f"{options['tokenizer'].origin}: give either `tokenizer` or `train_vocab`.")
    return replace(changes, data={_DATA_FACTORS[key]: option for key, option in options.items()})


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
    joint, ensemble, skip, reference = (lines.pop(key, None) for key in ("joint", "ensemble", "skip", "reference"))
    changes, skipped = _compared(lines.values(), folder), _skipped(skip, factors) if skip else {}
    if reference:
        if joint or ensemble or changes.pretrain or changes.data or len(names := _texts(reference)) > 1:
            raise UserError(f"{reference.origin}: a reference is one model as it is, with `finetune.` settings only.")
        return SystemEntry(changes, skip=skipped, reference=_beside(folder, names[0], Path.is_dir))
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
    if joint and any(member.reference for member in members):
        raise UserError(f"{group.origin}: `joint` takes no reference. Use `ensemble`, or `init` with train.steps: 0.")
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
