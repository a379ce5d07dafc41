"""The tables of docs/settings.md, from the fields of the settings. Run this module to rewrite them."""

import ast
import inspect
import re
from itertools import pairwise
from pathlib import Path

from paribus.engine.config import settings
from paribus.engine.config.settings import FIELDS, ROLES, Settings, choices, keys_where

PAGE = Path(__file__).parents[3] / "docs" / "settings.md"
COMMAND = ".venv/bin/python -m tests.engine.config.settings_page"

RULES = {
    "In fine-tuning, the pre-trained model decides it": lambda role: role.inherited,
    "A [study](studies.md) passes it from pre-training to fine-tuning": lambda role: role.both_stages,
    "Left at `auto` or none, it stays as it was when a run resumes": lambda role: role.kept,
    "It decides no result, but ranks that differ in it are refused": lambda role: role.ranks == "alike",
    "All ranks take the first rank's value": lambda role: role.ranks == "first",
}


def help_of(key):
    """The string below its field. pydantic could read it, but that would slow the start of every command."""
    section, _, name = key.rpartition(".")
    owner = type(getattr(Settings(), section)) if section else Settings
    for field, below in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        if isinstance(field, ast.AnnAssign) and field.target.id == name and isinstance(below, ast.Expr):
            return " ".join(below.value.value.split())
    raise AssertionError(f"{key} has no help. Write it as a string below its field, in {settings.__file__}.")


def spelled(value):
    if value is None or value == ():
        return "none"
    if isinstance(value, tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, str | bool):
        return f"`{str(value).lower()}`"
    return f"{value:.0e}".replace("e-0", "e-") if 0 < value < 1e-3 else f"{value:,}"


def row(key):
    meaning = help_of(key)
    if options := [spelled(choice) for choice in choices(FIELDS[key].annotation)]:
        meaning = f"{', '.join(options[:-1])} or {options[-1]}. {meaning}"
    if ROLES[key].list_of:
        meaning = re.sub(r"\[.*\]", r"`\g<0>`", f"A list of {ROLES[key].list_of}. ") + meaning
    return f"`{key}`", spelled(FIELDS[key].default), meaning.removesuffix(".")


def table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def tables():
    for changes in ("results", "rounding", "nothing"):
        yield table(["Key", "Default", "Meaning"], [row(key) for key in FIELDS if ROLES[key].changes == changes])
    rules = [(rule, ", ".join(f"`{key}`" for key in keys_where(test))) for rule, test in RULES.items()]
    yield table(["Rule", "Keys"], rules)


def rewritten(page):
    """The page with its tables replaced, in order."""
    prose = re.split(r"(?m)(?:^\|.*\n)+", page)
    return prose[0] + "".join(f"{new}\n{after}" for new, after in zip(tables(), prose[1:], strict=True))


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
