"""Settings from a YAML recipe and KEY=VALUE overrides.

Every scalar is read as text and typed by its setting. YAML's own guesses would make `1e-4` a string and `010` eight.
"""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import yaml
from pydantic import ValidationError

from paribus import configs
from paribus.engine.config.settings import SHAPE_KEYS, Settings, flatten, updated
from paribus.engine.core.exceptions import UserError

BUILT_IN = {path.stem: path for path in sorted((Path(configs.__file__).parent / "recipes").glob("*.yaml"))}
MAX_RECIPE_BYTES, MAX_EXPANDED, MAX_DEPTH = 1 << 16, 1 << 18, 32

_KEYS = list(flatten(Settings()))
_SECTIONS = {key.partition(".")[0] for key in _KEYS if "." in key}
_COMMAND_LINE = "the command line"
_LISTS = {
    "optim.betas": "should be two numbers from 0 to below 1, as in [0.9,0.999]",
    "runtime.milestones": "should be steps, as in [100000,200000]",
    "runtime.tiles": "should be three names, as in [64x64w4s1,64x32w4s1,64x32w4s1]",
    "runtime.profile": "should be a first and a last step, as in [100,104]",
}


class Entry(NamedTuple):
    key: str
    value: str | list[str] | None
    origin: str

    def each(self) -> list["Entry"]:
        """An entry for each value of a list, which may be written as `1,2`."""
        values = self.value if isinstance(self.value, list) else (self.value or "").strip("[]").split(",")
        return [self._replace(value=_scalar(value.strip())) for value in values or [""]]


Override = str | Entry


def as_entry(override: Override) -> Entry:
    return parse_override(override) if isinstance(override, str) else override


def load_settings(recipe: str, overrides: Sequence[Override] = ()) -> Settings:
    given = {entry.key: entry for entry in map(as_entry, overrides)}
    entries = merge(merge({}, _read_recipe(recipe)), given)
    try:
        settings = updated(Settings(), {key: entry.value for key, entry in entries.items()})
    except ValidationError as error:
        raise UserError(_explain(error, entries)) from error
    if settings.init and (clash := [key for key in SHAPE_KEYS if key in given]):
        raise UserError(f"init={settings.init} gives the model's shape, so {clash[0]} cannot be set too. Drop one.")
    return settings


def merge(entries: dict[str, Entry], later: dict[str, Entry]) -> dict[str, Entry]:
    """Steps and epochs both set the length of a run, so the later source's choice replaces the other."""
    lengths = [entry for key, entry in later.items() if key in ("train.steps", "train.epochs") and entry.value]
    if len(lengths) > 1:
        raise UserError(f"train.steps and train.epochs are both set in {lengths[1].origin}. Set one of them.")
    replaced = ("train.steps", "train.epochs") if lengths else ()
    return {key: entry for key, entry in entries.items() if key not in replaced} | later


def _read_recipe(recipe: str) -> dict[str, Entry]:
    path = Path(recipe) if Path(recipe).is_file() else BUILT_IN.get(recipe)
    if path is None:
        raise UserError(f"The recipe '{recipe}' is neither a file nor one of {', '.join(BUILT_IN)}.")
    if (root := compose(path, recipe)) is None:
        raise UserError(f"The recipe {recipe} is empty. Start from one of {', '.join(BUILT_IN)}.")
    return by_key(walk(root, "", recipe))


def compose(path: Path, name: str) -> yaml.Node | None:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise UserError(f"{name} is larger than {MAX_RECIPE_BYTES:,} bytes. Give a YAML file of settings.")
        root: yaml.Node | None = yaml.compose(_decode(path.read_bytes()), yaml.BaseLoader)
        if root and _expanded_size(root, {}) > MAX_EXPANDED:
            raise UserError(f"The aliases of {name} expand to more than {MAX_EXPANDED:,} characters. Use fewer.")
    except RecursionError as error:
        raise UserError(f"{name} is nested too deeply: the limit is {MAX_DEPTH} levels.") from error
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {name} as YAML: {error}") from error
    return root


def _expanded_size(node: yaml.Node, known: dict[int, int], depth: int = 0) -> int:
    """An alias is a shared node, which is measured once and counted each time."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if id(node) not in known:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes = (_expanded_size(each, known, depth + 1) for each in children)
        known[id(node)] = 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else sum(sizes))
    return known[id(node)]


def by_key(found: Iterable[Entry]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in found:
        if entries.setdefault(entry.key, entry) is not entry:
            raise UserError(f"{entry.key} is set twice: in {entries[entry.key].origin} and in {entry.origin}.")
    return entries


def _decode(content: bytes) -> str:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def walk(node: yaml.Node, prefix: str, recipe: str) -> Iterator[Entry]:
    if not isinstance(node, yaml.MappingNode):
        raise UserError(f"{recipe}, line {node.start_mark.line + 1}: expected `key: value` lines.")
    for name, value in node.value:
        origin = f"{recipe}, line {name.start_mark.line + 1}"
        yield from entries_at(
            prefix + (name.value if isinstance(name, yaml.ScalarNode) else "?"), value, origin, recipe
        )


def entries_at(key: str, node: yaml.Node, origin: str, recipe: str) -> Iterator[Entry]:
    """One setting, or those of a section."""
    if key not in _SECTIONS:
        yield Entry(known_key(key, origin), node_value(node, key, origin), origin)
    elif node.value != "":
        yield from walk(node, f"{key}.", recipe)


def node_value(node: yaml.Node, key: str, origin: str) -> str | list[str] | None:
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node.value)
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise UserError(f"{key} in {origin} holds a nested value. Give a number, a word or a plain list.")


def _scalar(text: str) -> str | None:
    return None if text.lower() in ("", "~", "null", "none") else text


def parse_override(text: str) -> Entry:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"'{text}' is not a setting. Write KEY=VALUE, as in optim.lr=2e-4.")
    if known_key(key, _COMMAND_LINE) in _LISTS and _scalar(value):
        return Entry(key, [item.strip() for item in value.strip("[]()").split(",")], _COMMAND_LINE)
    return Entry(key, _scalar(value), _COMMAND_LINE)


def known_key(key: str, origin: str) -> str:
    if key in _KEYS:
        return key
    same_name = [known for known in _KEYS if known.rpartition(".")[2] == key.lower().rpartition(".")[2]]
    nearest = (same_name or get_close_matches(key.lower()[:100], _KEYS, n=1, cutoff=0))[0]
    raise UserError(f"'{key[:100]}' in {origin} is not a setting. The nearest is {nearest}.")


def _explain(error: ValidationError, entries: dict[str, Entry]) -> str:
    """The first fault, in the user's terms. A setting with several allowed types has one complaint for each."""
    faults = error.errors()
    key = next((key for key in entries if ".".join(map(str, faults[0]["loc"][: key.count(".") + 1])) == key), None)
    if key is None:
        return faults[0]["msg"].removeprefix("Value error, ") + "."
    depth = key.count(".") + 1
    messages = [fault["msg"] for fault in faults if fault["loc"][:depth] == faults[0]["loc"][:depth]]
    reasons = ", or it ".join(dict.fromkeys(m.removeprefix("Value error, ").removeprefix("Input ") for m in messages))
    return (
        f"{key}={str(entries[key].value)[:100]} in {entries[key].origin} is not valid: it {_LISTS.get(key, reasons)}."
    )
