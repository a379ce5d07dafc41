"""What the user says about the inputs where a guess would be wrong: --form, --encoding and --text-field."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.prepare.forms import FORMS


@dataclass(frozen=True)
class Reading:
    """How to read one file. None leaves it to the content."""

    form: str | None = None
    encoding: str | None = None
    text_field: str | None = None


@dataclass(frozen=True)
class Overrides:
    """For each field of `Reading`, its values by the file or folder that they cover. None covers all."""

    values: dict[str, dict[Path | None, str]]

    @classmethod
    def parse(cls, form: Sequence[str] = (), encoding: Sequence[str] = (), text_field: Sequence[str] = ()) -> Overrides:
        """Each entry is `VALUE` or `PATH=VALUE`."""
        return cls(
            {
                "form": _scoped("--form", form, _form),
                "encoding": _scoped("--encoding", encoding, _encoding),
                "text_field": _scoped("--text-field", text_field, str),
            }
        )

    def readings(self, files: Sequence[Path]) -> dict[Path, Reading]:
        """The nearest path decides. One that covers no file is a mistake."""
        unused = {scope for values in self.values.values() for scope in values if scope}
        readings = {}
        for file in files:
            scopes = [place := _absolute(file), *place.parents, None]
            unused.difference_update(scopes)
            readings[file] = Reading(
                **{key: next(filter(None, map(values.get, scopes)), None) for key, values in self.values.items()}
            )
        if unused:
            raise DataError(f"An option names {min(unused)}, which is none of the inputs' files or folders. Check it.")
        return readings


def _scoped(option: str, entries: Sequence[str], checked: Callable[[str], str]) -> dict[Path | None, str]:
    values: dict[Path | None, str] = {}
    for entry in entries:
        path, _, text = entry.rpartition("=")
        if not text.strip():
            raise DataError(f"{option} is '{entry}'. Give VALUE for all inputs, or PATH=VALUE for a file or folder.")
        value = checked(text.strip())
        if (earlier := values.setdefault(_absolute(Path(path)) if path else None, value)) != value:
            raise DataError(f"{option} is both {earlier} and {value}. Say where each holds: {option} PATH={value}.")
    return values


def _absolute(path: Path) -> Path:
    """Links are not followed: a file belongs to the folder in which the user sees it."""
    return Path(os.path.normpath(path.expanduser().absolute()))


def _form(text: str) -> str:
    name = "-".join(text.lower().replace("_", " ").split())
    if name not in FORMS:
        raise DataError(
            f"--form is '{text}'. Give one of {', '.join(FORMS)}. "
            "JSON Lines, Parquet, Arrow, tables and Megatron pairs are recognised without it."
        )
    return name


def _encoding(text: str) -> str:
    try:
        "a".encode(text)  # refuses codecs that are not for text, such as base64
        return codecs.lookup(text).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise DataError(f"--encoding '{text}' is unknown. Give a name such as cp1251, gbk or shift_jis.") from None
