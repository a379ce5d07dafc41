"""The YAML files of recipes, studies and tasks, with the line of every key.

Every scalar is read as text, and a pydantic model types it. YAML's own guesses would make `1e-4` a string, `010` eight
and the label `no` a boolean.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from paribus.data.io.errors import DataError
from paribus.data.io.nearest import advice_on
from paribus.data.io.text import read_lines

VERSION = "1"  # of studies and tasks
MAX_CHARACTERS = 1 << 20  # of a file, and of its values once aliases are expanded
# Only a group that starts with 0 gives a thousands comma away: `128,256` is two numbers.
_THOUSANDS = re.compile(r"(?<![^\[,])[1-9]\d{0,2}(,[1-9]\d\d){0,4}?(,0\d\d){1,5}(?![^\],])")

M = TypeVar("M", bound=BaseModel)


def listed(value: Any) -> list[Any]:
    """A list of one needs no brackets."""
    return list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Nested:
    """`key: value` lines. A recipe may open a section twice, so they are no dict."""

    entries: list["Entry"]

    def __repr__(self) -> str:
        return "{...}"


class Entry(NamedTuple):
    key: str
    value: Any  # text, a list of values, or Nested
    origin: str

    def below(self) -> list["Entry"]:
        if self.value != "" and not isinstance(self.value, Nested):
            raise DataError(f"{self.origin}: expected `key: value` lines for {self.key[:100]}.")
        return self.value.entries if self.value else []

    def items(self) -> list["Entry"]:
        return [self._replace(value=value) for value in listed(self.checked().value)]

    def inline(self) -> "Entry":
        """With its `key: value` lines as one text."""
        if not isinstance(self.value, Nested):
            return self
        return self._replace(value="{" + ", ".join(f"{line.key}: {line.value}" for line in self.below()) + "}")

    def checked(self) -> "Entry":
        """Refuses a number with a thousands comma, which a list would take for several."""
        if number := _THOUSANDS.search(",".join(map(str, listed(self.value))).replace(" ", "")):
            raise _thousands_comma(number[0], self.origin)
        return self


def _thousands_comma(number: str, origin: str) -> DataError:
    advice = f"Write {number.replace(',', '')[:100]}, since a comma starts another value."
    return DataError(f"{origin}: {number[:100]} looks like a number with a thousands comma. {advice}")


def read_yaml(path: Path, name: str, encoding: str | None = None) -> Entry:
    """`encoding` is that of a file which is not Unicode."""
    size = 0

    def value_of(node: yaml.Node) -> Any:
        nonlocal size
        size += 1 + len(node.value)
        if size > MAX_CHARACTERS:
            raise DataError(f"The aliases of {name} expand to more than {MAX_CHARACTERS:,} characters. Use fewer.")
        if isinstance(node, yaml.ScalarNode):
            return node.value.strip()
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item) for item in node.value]
        entries = [entry_of(key, value) for key, value in node.value]
        for first, second in pairwise(entries):  # `{steps: 2,500}` has the key `500`
            if second.value == "" and re.fullmatch(r"\d{1,3},\d{3}", number := f"{first.value},{second.key}"):
                raise _thousands_comma(number, first.origin)
        return Nested(entries)

    def entry_of(key: yaml.Node, value: yaml.Node) -> Entry:
        origin = f"{name}, line {key.start_mark.line + 1}"
        if not isinstance(text := value_of(key), str) or not text:
            raise DataError(f"{origin}: expected a word or a number before the colon.")
        return Entry(text, value_of(value), origin)

    try:
        if (root := yaml.compose(_text(path, encoding), yaml.BaseLoader)) is None or root.value == "":
            raise DataError(f"{name} is empty. It should hold `key: value` lines.")
        return Entry("the file", value_of(root), name)
    except RecursionError:
        raise DataError(f"{name} is nested too deeply.") from None
    except yaml.YAMLError as error:
        fault = str(error).replace('"<unicode string>"', name)
        raise DataError(f"{name} is not YAML. Look for a tab, a no-break space or an open bracket:\n{fault}") from None


def _text(path: Path, encoding: str | None) -> str:
    text = ""
    for line in read_lines(path, Counter(), encoding):
        text += line + "\n"
        if len(text) > MAX_CHARACTERS:
            raise DataError(f"{path} is larger than {MAX_CHARACTERS:,} characters. Give a YAML file.")
    return text


def by_key(entries: Iterable[Entry]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        if found.setdefault(entry.key, entry) is not entry:
            raise DataError(f"{entry.key[:100]} is set twice: in {found[entry.key].origin} and in {entry.origin}.")
    return found


def check_keys(lines: Mapping[str, Entry], keys: Collection[str], other_names: Mapping[str, str] | None = None) -> None:
    """The version comes first, since a later one may have more keys."""
    if "version" in keys and (version := lines.get("version")) and version.value not in (VERSION, f"{VERSION}.0"):
        raise DataError(f"{version.origin}: this paribus reads version {VERSION} only. Upgrade it.")
    for key, line in lines.items():
        if key not in keys:
            advice = advice_on(key, keys, other_names)
            raise DataError(f"'{key[:100]}' in {line.origin} is not a known key. {advice}")


def validated(model: type[M], lines: Mapping[str, Entry], origin: str, context: Any = None, **defaults: Any) -> M:
    """A field's description says what its value should be, in place of pydantic's words."""
    fields, values = model.model_fields, defaults | {key: line.value for key, line in lines.items()}
    check_keys(lines, fields)
    if missing := [key for key in fields if fields[key].is_required() and key not in values]:
        form = fields[missing[0]].description
        raise DataError(f"{origin} lacks `{missing[0]}`. Add a line for it{f', with {form}' if form else ''}.")
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        raise DataError(explain(error, lines, {key: fields[key].description for key in fields})) from None


def explain(error: ValidationError, lines: Mapping[str, Entry], forms: Mapping[str, str | None]) -> str:
    """The first fault, in the user's terms. A key with several allowed types has one complaint for each."""
    faults = [("".join(f"{part}." for part in fault["loc"]), fault["msg"]) for fault in error.errors()]
    key = next((key for key in lines if faults[0][0].startswith(f"{key}.")), None)
    if key is None:
        return faults[0][1].removeprefix("Value error, ") + "."
    reasons = (re.sub(r"^(Value error,|\w+) ", "", text) for place, text in faults if place.startswith(f"{key}."))
    reason = f"should be {forms[key]}" if forms[key] else ", or it ".join(dict.fromkeys(reasons))
    return f"{key}={str(lines[key].value)[:100]} in {lines[key].origin} is not valid: it {reason}."
