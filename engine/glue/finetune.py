"""Fine-tuning: one model, or two together, on a labelled task."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from paribus import configs
from paribus.data.files import json_digest
from paribus.data.glue.batches import ExampleBatches, encode
from paribus.data.glue.examples import read_examples
from paribus.data.glue.tasks import Task
from paribus.data.tokenizer import Tokenizer
from paribus.engine.config import SHAPE_KEYS, Settings, updated
from paribus.engine.errors import UserError
from paribus.engine.glue.results import write_results
from paribus.engine.glue.scores import score
from paribus.engine.job import deadline_from_now, run_job
from paribus.engine.messages import say
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import hash_weights, joined
from paribus.engine.plan import Plan, check_length, resolve
from paribus.engine.predictions import outputs_of, predictions_from
from paribus.engine.recipe import load_settings
from paribus.engine.sources import open_model
from paribus.engine.train.loop import Validate
from paribus.engine.train.record import Record, Tuning
from paribus.engine.train.run import Run, Status
from paribus.engine.train.world import World, pick_device


def finetune_settings(overrides: Sequence[str]) -> Settings:
    for override in overrides:
        if (key := override.partition("=")[0].strip()) in ("objective", "init", *SHAPE_KEYS):
            raise UserError(f"The model to fine-tune decides {key}. Drop that setting.")
    return load_settings(str(Path(configs.__file__).with_name("finetune.yaml")), overrides)


def finetune(names: Sequence[str], task: Task, data: Path, out: Path, settings: Settings) -> Status:
    if settings.model.combine and len(names) == 1:
        raise UserError("model.combine joins two models, and one was given. Drop it, or give a second model.")
    deadline, device = deadline_from_now(settings), pick_device(settings.runtime.device)
    run = Run(out)
    previous = run.record()
    plan, material = _prepare(names, task, data, out, settings)
    if previous:
        _check_same_work(plan, material, previous, run)
    plan = replace(plan, settings=resolve(plan.settings, plan.shape, device, run))
    return run_job(plan, material, run, device, deadline)


def _prepare(names: Sequence[str], task: Task, data: Path, out: Path, settings: Settings) -> tuple[Plan, "_Labelled"]:
    material = _Labelled(task, data, out)
    first, *others = sources = [open_model(name) for name in names]
    for other in others:
        _check_alike(first, other)
    check_length(settings.train.seq_len, first.shape, "train.seq_len")
    if len(task.text_columns) > first.shape.segments:
        raise UserError(f"{task.name} has pairs of texts, and {first.name} has only one segment embedding.")
    material.tokenize(first.require_tokenizer(), settings.train.seq_len)

    combine = (settings.model.combine or "mixture") if others else None
    settings = updated(settings, {"objective": first.objective, "model.combine": combine})
    if settings.train.epochs:
        steps_per_epoch = math.ceil(material.size / settings.train.batch_size)
        settings = updated(settings, {"train.steps": math.ceil(settings.train.epochs * steps_per_epoch)})
    kept = [
        {name: weight for name, weight in source.weights.items() if name.startswith(("encoder.", "pooler."))}
        for source in sources
    ]
    tuning = Tuning(
        head=TaskHead(task.name, len(task.text_columns), task.labels, task.score_range, combine),
        objectives=[source.objective for source in sources],
        sources=list(names),
        source_hashes=[hash_weights(weights) for weights in kept],
    )
    return Plan(settings, first.shape, joined(kept), tuning), material


def _check_alike(first: Pretrained, other: Pretrained) -> None:
    if first.require_tokenizer().fingerprint != other.require_tokenizer().fingerprint:
        raise UserError(f"{first.name} and {other.name} have different tokenizers, so they cannot train together.")
    if first.shape != other.shape:
        raise UserError(f"{first.name} and {other.name} differ in shape: {first.shape} and {other.shape}.")


def _check_same_work(plan: Plan, material: "_Labelled", previous: Record, run: Run) -> None:
    then, now = previous.tuning, plan.tuning
    if then is None or now is None:
        difference = "a pre-training run"
    elif (then.source_hashes, then.objectives) != (now.source_hashes, now.objectives):
        difference = f"a run that began from other weights ({', '.join(then.sources)})"
    elif (
        replace(then.head, combine=now.head.combine) != now.head or previous.corpus_fingerprint != material.fingerprint
    ):
        difference = f"a run on other examples (of {then.head.task})"
    else:
        return
    raise UserError(f"{run.path} holds {difference}. Use another --out.")


class _Labelled:
    """A task's train and dev splits. The files are read first, since that is quicker to fail than a download."""

    def __init__(self, task: Task, data: Path, out: Path) -> None:
        self._task, self._out = task, out
        self._examples = [read_examples(task, data, split, say) for split in ("train", "dev")]
        self.size = len(self._examples[0])
        self.fingerprint = json_digest([examples.fingerprint for examples in self._examples])

    def tokenize(self, tokenizer: Tokenizer, seq_len: int) -> None:
        self.tokenizer = tokenizer
        self._train, self._dev = (encode(examples, tokenizer, seq_len) for examples in self._examples)

    def batches(self, settings: Settings, world: World) -> ExampleBatches:
        return ExampleBatches(
            self._train, seed=settings.seed, batch_size=settings.train.batch_size, **world.share(settings)
        )

    def validation(self, module: nn.Module, settings: Settings, world: World) -> Validate:
        assert isinstance(module, Classifier)
        return partial(self._validate, module, settings.runtime.micro_batch_size or 1, world)

    def _validate(self, classifier: Classifier, micro_batch_size: int, world: World, is_last: bool) -> dict[str, float]:
        labels = self._dev.labels
        assert labels is not None
        outputs = outputs_of(classifier, self._dev, micro_batch_size, world).cpu()
        predictions = predictions_from(outputs, classifier.head).numpy()
        dev_score = score(self._task.metric, predictions, labels)
        if is_last and world.is_first:  # before the last checkpoint, so that a finished run always has its results
            write_results(self._out, self._task, predictions, dev_score)
        loss = classifier.loss(outputs, torch.from_numpy(labels)).item() / len(labels)
        return {"validation_loss": loss, "dev_score": dev_score}
