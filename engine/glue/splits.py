from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paribus.data.batches import Targets
from paribus.data.files import json_digest
from paribus.data.glue.examples import Examples, read_examples
from paribus.data.glue.tasks import Task
from paribus.engine.messages import say


@dataclass(frozen=True)
class Splits:
    """The labelled examples of a task."""

    task: Task
    train: Examples
    dev: Examples

    @classmethod
    def read(cls, task: Task, data: Path) -> "Splits":
        return cls(task, read_examples(task, data, "train", say), read_examples(task, data, "dev", say))

    @property
    def fingerprint(self) -> str:
        return json_digest([self.train.fingerprint, self.dev.fingerprint])

    @property
    def dev_labels(self) -> Targets:
        return np.asarray(self.dev.labels)
