"""What fine-tuning starts from: its settings, and one model or two."""

import math
from collections.abc import Sequence
from pathlib import Path

from paribus import configs
from paribus.data.glue.tasks import Task
from paribus.engine.config import SHAPE_KEYS, Settings, updated
from paribus.engine.errors import UserError
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import hash_weights, joined
from paribus.engine.plan import Plan, check_length
from paribus.engine.recipe import load_settings
from paribus.engine.sources import open_model
from paribus.engine.train.record import Origin, Tuning


def finetune_settings(overrides: Sequence[str]) -> Settings:
    for override in overrides:
        if (key := override.partition("=")[0].strip()) in ("objective", "init", *SHAPE_KEYS):
            raise UserError(f"The model to fine-tune decides {key}. Drop that setting.")
    return load_settings(str(Path(configs.__file__).with_name("finetune.yaml")), overrides)


class Start:
    def __init__(self, names: Sequence[str], settings: Settings, tasks: Sequence[Task]) -> None:
        if settings.model.combine and len(names) == 1:
            raise UserError("model.combine joins two models, and one was given. Drop it, or give a second model.")
        first, *others = sources = [open_model(name) for name in names]
        for other in others:
            _check_alike(first, other)
        check_length(settings.train.seq_len, first.shape, "train.seq_len")
        for task in tasks:
            if len(task.text_columns) > first.shape.segments:
                raise UserError(f"{task.name} has pairs of texts, and {first.name} has only one segment embedding.")

        kept = [
            {name: weight for name, weight in source.weights.items() if name.startswith(("encoder.", "pooler."))}
            for source in sources
        ]
        combine = (settings.model.combine or "mixture") if others else None
        self.settings = updated(settings, {"objective": first.objective, "model.combine": combine})
        self.shape, self.tokenizer = first.shape, first.require_tokenizer()
        self.origin = Origin(
            objectives=[source.objective for source in sources],
            sources=list(names),
            source_hashes=[hash_weights(weights) for weights in kept],
        )
        self._weights = joined(kept)

    def plan(self, settings: Settings, task: Task, examples: int) -> Plan:
        if settings.train.epochs:
            steps_per_epoch = math.ceil(examples / settings.train.batch_size)
            settings = updated(settings, {"train.steps": math.ceil(settings.train.epochs * steps_per_epoch)})
        tuning = Tuning(head=task_head(task, settings), **dict(self.origin))
        return Plan(settings, self.shape, dict(self._weights), tuning)

    def check_same(self, earlier: Origin, folder: Path) -> None:
        if (earlier.source_hashes, earlier.objectives) != (self.origin.source_hashes, self.origin.objectives):
            raise UserError(f"{folder} began from other weights ({', '.join(earlier.sources)}). Use another --out.")


def task_head(task: Task, settings: Settings) -> TaskHead:
    return TaskHead(task.name, len(task.text_columns), task.labels, task.score_range, settings.model.combine)


def _check_alike(first: Pretrained, other: Pretrained) -> None:
    if first.require_tokenizer().fingerprint != other.require_tokenizer().fingerprint:
        raise UserError(f"{first.name} and {other.name} have different tokenizers, so they cannot train together.")
    if first.shape != other.shape:
        raise UserError(f"{first.name} and {other.name} differ in shape: {first.shape} and {other.shape}.")
