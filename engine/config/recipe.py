"""Settings from a YAML recipe and KEY=VALUE overrides."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from paribus import configs
from paribus.data.io.yaml_file import Entry, by_key, check_keys, explain, read_yaml
from paribus.engine.config.other_names import OTHER_NAMES
from paribus.engine.config.roles import LENGTHS, Role
from paribus.engine.config.settings import FIELDS, ROLES, SHAPE_KEYS, Settings, unused, updated
from paribus.engine.core.exceptions import UserError

BUILT_IN = {path.stem: path for path in sorted((Path(configs.__file__).parent / "recipes").glob("*.yaml"))}
ENCODING = "cp1252"  # settings are ASCII, so a comment in another code page does no harm

Override = str | Entry


def load_settings(recipe: str, overrides: Sequence[Override] = ()) -> Settings:
    given = {entry.key: entry for entry in map(as_entry, overrides)}
    path = Path(recipe) if Path(recipe).is_file() else BUILT_IN.get(recipe)
    if path is None:
        raise UserError(f"The recipe '{recipe}' is neither a file nor one of {', '.join(BUILT_IN)}.")
    written = by_key(settings_in(read_yaml(path, recipe, ENCODING).below()))
    entries = merge(merge({}, written), given)
    try:
        settings = updated(Settings(), {key: entry.value for key, entry in entries.items()})
    except ValidationError as error:
        raise UserError(explain(error, entries, {key: role.list_of for key, role in ROLES.items()})) from error
    if settings.init and (clash := [key for key in SHAPE_KEYS if key in given]):
        raise UserError(f"init={settings.init} gives the model's shape, so {clash[0]} cannot be set too. Drop one.")
    # A recipe or a study serves several objectives. Without their unused values, equal runs have equal settings.
    idle = unused(settings)
    for key in (as_entry(override).key for override in overrides if isinstance(override, str)):
        if key in idle:
            raise UserError(f"{key} has no effect with {idle[key]}. Drop one.")
    return updated(settings, {key: FIELDS[key].default for key in idle})


def merge(entries: dict[str, Entry], later: dict[str, Entry]) -> dict[str, Entry]:
    """Several keys set the length of a run, so the later source's choice replaces the others."""
    lengths = [entry for key, entry in later.items() if key in LENGTHS and entry.value]
    if len(lengths) > 1:
        keys = " and ".join(sorted((entry.key for entry in lengths[:2]), key=LENGTHS.index))
        raise UserError(f"{keys} are both set in {lengths[1].origin}. Set one of them.")
    replaced = LENGTHS if lengths else ()
    return {key: entry for key, entry in entries.items() if key not in replaced} | later


def settings_in(lines: Iterable[Entry], keys: Mapping[str, Role] = ROLES, prefix: str = "") -> Iterator[Entry]:
    """An entry for each setting, under its dotted key, however the lines nest it."""
    for line in lines:
        key = prefix + line.key
        if any(known.startswith(f"{key}.") for known in keys):
            yield from settings_in(line.below(), keys, f"{key}.")
        else:
            check_keys({key: line}, keys, OTHER_NAMES)
            value = line.inline().value if keys[key].takes_mapping else line.value
            yield Entry(key, _or_none(value), line.origin).checked()


def as_entry(override: Override) -> Entry:
    return parse_override(override) if isinstance(override, str) else override


def parse_override(text: str, keys: Mapping[str, Role] = ROLES) -> Entry:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"'{text}' is not a setting. Write KEY=VALUE, as in optim.lr=2e-4.")
    entry = Entry(key, _or_none(value), "the command line").checked()
    check_keys({key: entry}, keys, OTHER_NAMES)
    if keys[key].list_of and entry.value:
        return entry._replace(value=[item.strip() for item in value.strip("[]()").split(",")])
    return entry


def each_value(entry: Entry) -> list[Entry]:
    """An entry for each value of a list, which may be written as `1,2`. A value may be a mapping in braces."""
    values = entry.value if isinstance(entry.value, list) else re.split(r",(?![^{]*})", str(entry.value).strip("[]"))
    return [entry._replace(value=_or_none(str(value).strip())) for value in values or [""]]


def _or_none(value: Any) -> Any:
    return None if str(value).lower() in ("", "~", "null", "none") else value
