"""Fine-tuning: one model, or two together, on a labelled task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from paribus.data.tasks.catalog import Task
from paribus.data.tasks.example_batches import ExampleBatches
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import World, pick_device
from paribus.engine.finetune.dev_results import write_results
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import Start, task_head
from paribus.engine.inference.predictions import outputs_of, prediction_tokens, predictions_from
from paribus.engine.model.classifier import Classifier, Coding
from paribus.engine.runs.run import Run, Status
from paribus.engine.train.job import deadline_from_now, run_job
from paribus.engine.train.loop import Validate
from paribus.engine.train.plan import Plan, resolve


def finetune(names: Sequence[str], task: Task, data: Path, out: Path, settings: Settings) -> Status:
    deadline, device, run = deadline_from_now(settings), pick_device(settings.runtime.device), Run(out)
    plan, material = _prepare(names, task, data, run, settings)
    plan = replace(plan, settings=resolve(plan.settings, plan.shape, device, run.settings(), out))
    return run_job(plan, material, run, device, deadline)


def _prepare(names: Sequence[str], task: Task, data: Path, run: Run, settings: Settings) -> tuple[Plan, "_Labelled"]:
    previous, splits = run.record(), Splits.read(task, data).capped(settings.train)  # quicker to fail than a download
    start = Start(names, settings)
    coding = splits.coding(start.tokenizer)
    if previous:
        if previous.tuning is None:
            raise UserError(f"{run.path} holds a pre-training run. Use another --out.")
        start.check_same(previous.tuning, previous.shape, previous.tokenizer_fingerprint, run.path)
        head, coding = previous.tuning.head, previous.tuning.head.coding
        expected = replace(task_head(task, previous.settings), coding=coding)
        if (head, previous.corpus_fingerprint) != (expected, splits.fingerprint):
            raise UserError(f"{run.path} holds a run on other examples (of {head.task}). Use another --out.")
    material = _Labelled(splits, start, coding, run.path)
    return start.plan(start.settings, task, material.size, coding), material


class _Labelled:
    def __init__(self, splits: Splits, start: Start, coding: Coding, out: Path) -> None:
        self._splits, self._labels, self._out = splits, splits.dev_labels, out
        reading = start.tokenizer.finding(coding.markers), start.settings.train.seq_len, start.shape.pairs
        self._train, self._dev = (splits.encoded(split, *reading) for split in ("train", "dev"))
        self.tokenizer, self.fingerprint, self.size = start.tokenizer, splits.fingerprint, splits.size

    def batches(self, settings: Settings, world: World) -> ExampleBatches:
        sizes = {"batch_size": settings.train.batch_size, **world.share(settings)}
        return ExampleBatches(self._train, seed=settings.seed, **sizes)

    def validation(self, module: nn.Module, settings: Settings, world: World) -> Validate:
        assert isinstance(module, Classifier)
        tokens = prediction_tokens(settings, self._train, world)
        return lambda step: self._validate(module, tokens, world, is_last=step == settings.train.steps)

    def _validate(self, classifier: Classifier, batch_tokens: int, world: World, is_last: bool) -> dict[str, float]:
        outputs = outputs_of(classifier, self._dev, batch_tokens, world).cpu()
        predictions = predictions_from(outputs, classifier.head).numpy()
        dev_score = self._splits.dev_score(predictions)
        if is_last and world.is_first:  # before the last checkpoint, so that a finished run always has its results
            write_results(self._out, self._splits.task, self._splits.examples["dev"], predictions, dev_score)
        loss = classifier.loss(outputs, torch.from_numpy(self._labels)).item() / len(self._labels)
        return {"validation_loss": loss, "dev_score": dev_score}
