"""Changes to a study's settings. A key is one of pre-training, unless it starts with `finetune.`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import yaml

from paribus.engine.config.recipe import Entry, by_key, entries_at, merge, parse_override, walk
from paribus.engine.core.exceptions import UserError

FINETUNE = "finetune."


@dataclass(frozen=True)
class Changes:
    pretrain: dict[str, Entry] = field(default_factory=dict)
    finetune: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Changes":
        found = by_key(entries)
        tuning = [entry._replace(key=key.removeprefix(FINETUNE)) for key, entry in found.items() if is_tuning(key)]
        return cls({key: entry for key, entry in found.items() if not is_tuning(key)}, by_key(tuning))

    def __or__(self, later: "Changes") -> "Changes":
        return Changes(merge(self.pretrain, later.pretrain), merge(self.finetune, later.finetune))

    def entries(self) -> dict[str, Entry]:
        return self.pretrain | {FINETUNE + key: entry for key, entry in self.finetune.items()}


def is_tuning(key: str) -> bool:
    return key.startswith(FINETUNE)


def read_entries(key: str, node: yaml.Node, origin: str, file: str) -> list[Entry]:
    """What one line of a study's file sets, with all that is nested in it."""
    if key == "finetune":
        entries = walk(node, "", file)
    elif is_tuning(key):
        entries = entries_at(key.removeprefix(FINETUNE), node, origin, file)
    else:
        return list(entries_at(key, node, origin, file))
    return [entry._replace(key=FINETUNE + entry.key) for entry in entries]


def read_override(text: str) -> Entry:
    entry = parse_override(text.strip().removeprefix(FINETUNE))
    return entry._replace(key=FINETUNE + entry.key) if is_tuning(text.strip()) else entry


def refuse_runtime(changes: Changes) -> Changes:
    for key, entry in changes.entries().items():
        if entry.key.startswith("runtime."):
            raise UserError(f"{entry.origin}: {key} changes no result, so it holds for the whole study. Move it.")
    return changes
