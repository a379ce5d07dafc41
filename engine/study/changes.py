"""Changes to a study's settings. A key is one of pre-training, unless it starts with `finetune.`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from paribus.data.io.yaml_file import Entry, by_key
from paribus.engine.config.recipe import merge
from paribus.engine.config.settings import ROLES

FINETUNE = "finetune."
KEYS = ROLES | {FINETUNE + key: role for key, role in ROLES.items()}


@dataclass(frozen=True)
class Changes:
    pretrain: dict[str, Entry] = field(default_factory=dict)
    finetune: dict[str, Entry] = field(default_factory=dict)
    data: dict[str, Entry] = field(default_factory=dict)  # options of the corpus, by the audit's factor that each sets

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Changes":
        changes = cls()
        for key, entry in by_key(entries).items():
            stage = changes.finetune if key.startswith(FINETUNE) else changes.pretrain
            key = key.removeprefix(FINETUNE)
            stage[key] = entry._replace(key=key)
        return changes

    def __or__(self, later: "Changes") -> "Changes":
        pretrain, finetune = merge(self.pretrain, later.pretrain), merge(self.finetune, later.finetune)
        return Changes(pretrain, finetune, self.data | later.data)

    def entries(self) -> dict[str, Entry]:
        return self.pretrain | self.data | {FINETUNE + key: entry for key, entry in self.finetune.items()}
