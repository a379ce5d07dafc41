"""The work that every contender of a benchmark does: one model, and the same batches in the same order."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from paribus.bench.harness.synthetic import BERT_VOCABULARY, full_step, random_examples
from paribus.data.corpus.corpus import Corpus
from paribus.data.io.plurals import counted
from paribus.data.loader.batches import Step, TrainingBatches
from paribus.data.prepare.preparation import DEFAULT_TOKENIZER
from paribus.data.tasks.catalog import Task, find_task
from paribus.data.tasks.example_batches import Encoded, ExampleBatches, encode
from paribus.data.tasks.examples import read_examples
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.recipe import load_settings
from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.hardware import best_precision, compute_dtype
from paribus.engine.device.memory import Footprint
from paribus.engine.device.world import World, pick_device
from paribus.engine.finetune.start import finetune_settings, task_head
from paribus.engine.model.flops import finetuning_flops, pretraining_flops
from paribus.engine.model.shape import Shape
from paribus.engine.runs.record import Tuning
from paribus.engine.train.plan import Plan, check_length, shape_from

DEFAULT_BATCH = {"cpu": 4, "cuda": 32}


@dataclass(frozen=True)
class Workload:
    settings: Settings
    data: Path | None = None  # a corpus, or with a task the folder of GLUE; without it, tokens are random
    task: Task | None = None  # None in pre-training
    plugins: tuple[Path, ...] = ()  # which each process must load

    @classmethod
    def parse(cls, recipe: str, overrides: list[str], data: Path | None = None, task: str | None = None) -> "Workload":
        """A recipe's batch is meant for many devices, so the default here is one micro-batch."""
        settings = load_settings(recipe, overrides)
        if settings.init:
            raise UserError("Benchmarks start from random weights. Give the model's shape in place of init.")
        if settings.earlier_phases:
            raise UserError("A benchmark times one objective. Drop earlier_phases, and give each in turn.")
        device = pick_device(settings.runtime.device)
        defaults = [f"train.batch_size={DEFAULT_BATCH[device.type]}"]
        if task:
            train = finetune_settings([]).train
            defaults = [f"train.batch_size={train.batch_size}", f"train.seq_len={train.seq_len}"]
        settings = load_settings(recipe, [*defaults, *overrides])
        if settings.train.precision == "auto":
            settings = updated(settings, {"train.precision": best_precision(device)})
        workload = cls(updated(settings, {"runtime.device": device.type}), data, find_task(task) if task else None)
        if workload.task and workload.task.level == "word":
            raise UserError("A benchmark takes a task with one label for each text. Give another --task.")
        check_length(settings.train.seq_len, workload.shape, "train.seq_len")
        return workload

    def updated(self, values: dict[str, Any]) -> "Workload":
        return replace(self, settings=updated(self.settings, values))

    @property
    def device(self) -> torch.device:
        return pick_device(self.settings.runtime.device)

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.settings.train.precision, self.device)

    @property
    def shape(self) -> Shape:
        size = Corpus.open(self.data).tokenizer.size if self.data and not self.task else BERT_VOCABULARY.size
        return shape_from(self.settings, size)

    @property
    def micro_batch_size(self) -> int:
        return self.settings.runtime.micro_batch_size or self.settings.train.batch_size

    def footprint(self, ranks: int = 1) -> int:
        """The most bytes that each of our processes holds in tensors."""
        footprint = Footprint(self.shape, self.settings, World(self.device, size=ranks))
        return footprint.state() + footprint.activations(self.micro_batch_size)

    def plan(self) -> Plan:
        if not self.task:
            return Plan(self.settings, self.shape)
        head, objectives = task_head(self.task, self.settings), [self.settings.objective]
        tuning = Tuning(head=head, objectives=objectives, sources=[], source_hashes=[])
        return Plan(self.settings, self.shape, tuning=tuning)

    def steps(self, count: int, rank: int = 0, ranks: int = 1) -> list[Step]:
        objective, train, masking = self.settings.objective, self.settings.train, self.settings.mask.after(0)
        share: dict[str, Any] = {
            "batch_size": train.batch_size,
            "micro_batch_size": self.micro_batch_size,
            "rank": rank,
            "ranks": ranks,
        }
        batches: ExampleBatches | TrainingBatches
        if self.task:
            batches = ExampleBatches(self._examples(self.task, count * train.batch_size), seed=0, **share)
        elif self.data:
            corpus = Corpus.open(self.data)
            sequences = corpus.sequences("train", train.seq_len)
            batches = TrainingBatches(
                sequences, corpus.tokenizer, objective, seed=0, masking_at=lambda _: masking, **share
            )
        else:
            return [full_step(step, objective, train.seq_len, masking=masking, **share) for step in range(count)]
        return [batches[step] for step in range(count)]

    def flops(self, steps: list[Step]) -> list[int]:
        shape, objective = self.shape, self.settings.objective
        if self.task:
            return [finetuning_flops(shape, [objective], step) for step in steps]
        return [pretraining_flops(shape, objective, step) for step in steps]

    def __str__(self) -> str:
        shape, train = self.shape, self.settings.train
        if self.task:
            batch = f"{counted(train.batch_size, 'example' if self.data else 'random example')} of {self.task.title}"
        elif self.data:
            batch = f"{counted(train.batch_size, 'sequence')} of up to {train.seq_len} from {self.data}"
        else:
            batch = f"{train.batch_size} × {train.seq_len}"
        return f"{counted(shape.layers, 'layer')}, {shape.hidden} wide, {batch}, {train.precision}"

    def _examples(self, task: Task, count: int) -> Encoded:
        seq_len = self.settings.train.seq_len
        if not self.data:
            return random_examples(task, count, seq_len, self.shape.pairs)
        examples = read_examples(task, self.data, "train", lambda _: None)
        some = examples.take(range(0, len(examples), max(len(examples) // count, 1)))
        return encode(some, Tokenizer.load(DEFAULT_TOKENIZER), seq_len, self.shape.pairs)
