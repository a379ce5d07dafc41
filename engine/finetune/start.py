"""What fine-tuning starts from: its settings, and one model or two."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from paribus import configs
from paribus.data.tasks.catalog import Task
from paribus.engine.config.recipe import Override, as_entry, load_settings
from paribus.engine.config.settings import ROLES, Settings, TrainSettings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import Coding, TaskHead
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import hash_weights, joined
from paribus.engine.runs.record import Origin, Tuning
from paribus.engine.runs.sources import open_with_history
from paribus.engine.train.plan import Plan, check_length


def finetune_settings(overrides: Sequence[Override]) -> Settings:
    for entry in map(as_entry, overrides):
        if ROLES[entry.key].inherited:
            raise UserError(f"The model to fine-tune decides {entry.key}. Drop that setting from {entry.origin}.")
    settings = load_settings(str(Path(configs.__file__).with_name("finetune.yaml")), overrides)
    if settings.train.tokens or settings.train.flops:
        raise UserError("train.tokens and train.flops are for pre-training. Give train.epochs or train.steps.")
    if settings.train.steps == 0:
        raise UserError("Fine-tuning with train.steps=0 would leave the task's head untrained. Give 1 or more.")
    return settings


class Start:
    def __init__(self, names: Sequence[str], settings: Settings) -> None:
        if settings.model.combine and len(names) == 1:
            raise UserError("model.combine joins two models, and one was given. Drop it, or give a second model.")
        opened = [open_with_history(name) for name in names]
        first, *others = sources = [source for source, _ in opened]
        for other in others:
            _check_alike(first, other)
        check_length(settings.train.seq_len, first.shape, "train.seq_len")
        kept = list(map(_weights_to_keep, sources))
        combine = (settings.model.combine or "mixture") if others else None
        self.settings = updated(settings, {"objective": first.objective, "model.combine": combine})
        self.shape, self.tokenizer = first.shape, first.require_tokenizer()
        self.origin = Origin(
            objectives=[source.objective for source in sources],
            sources=list(names),
            source_hashes=[hash_weights(weights) for weights in kept],
            histories=[history for _, history in opened],
        )
        self._weights = joined(kept)

    def plan(self, settings: Settings, task: Task, examples: int, coding: Coding) -> Plan:
        settings = updated(settings, {"train.steps": steps_for(settings.train, examples)})
        tuning = Tuning(head=replace(task_head(task, settings), coding=coding), **dict(self.origin))
        return Plan(settings, self.shape, dict(self._weights), tuning)

    def check_same(self, earlier: Origin, shape: Shape, tokenizer_fingerprint: str, folder: Path) -> None:
        if (earlier.source_hashes, earlier.objectives) != (self.origin.source_hashes, self.origin.objectives):
            steps = (f" at step {history.position.step:,}" if history else "" for history in earlier.histories)
            sources = ", ".join(name + next(steps, "") for name in earlier.sources)
            raise UserError(f"{folder} began from other weights ({sources}). Give those, or use another --out.")
        for name, then, now in [
            ("tokenizer", tokenizer_fingerprint[:12], self.tokenizer.fingerprint[:12]),
            ("shape", shape, self.shape),
        ]:
            if then != now:
                raise UserError(f"{folder} began with the {name} {then}, and the model has {now}. Use another --out.")


def steps_for(train: TrainSettings, examples: int) -> int:
    return math.ceil(train.epochs * math.ceil(examples / train.batch_size)) if train.epochs else train.steps


def task_head(task: Task, settings: Settings) -> TaskHead:
    texts, combine = len(task.text_columns), settings.model.combine
    return TaskHead(task.name, texts, task.labels, task.score_range, combine, level=task.level)


def _weights_to_keep(source: Pretrained) -> dict[str, Tensor]:
    """Copies, or they would hold open a file that its run may want to prune."""
    prefixes = {"encoder.": "encoder.", "pooler.": "pooler.", "pooler_norm.": "pooler_norm."}
    if source.shape.pooler == "gelu_norm":  # which is the language-model head without its decoder
        prefixes |= {"head.transform.": "pooler.", "head.norm.": "pooler_norm."}
    return {
        new + name.removeprefix(old): weight.clone()
        for old, new in prefixes.items()
        for name, weight in source.weights.items()
        if name.startswith(old)
    }


def _check_alike(first: Pretrained, other: Pretrained) -> None:
    if first.require_tokenizer().fingerprint != other.require_tokenizer().fingerprint:
        raise UserError(f"{first.name} and {other.name} have different tokenizers, so they cannot train together.")
    if differences := first.shape.differences(other.shape):
        raise UserError(f"{first.name} and {other.name} differ in shape: {differences}.")
