"""The work that every contender of a benchmark does: one model, and the same batches in the same order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from paribus.data.batches import Step, TrainingBatches, make_batch
from paribus.data.corpus import Corpus
from paribus.data.vocabulary import Vocabulary
from paribus.engine.config import Settings, updated
from paribus.engine.errors import UserError
from paribus.engine.model.shape import Shape
from paribus.engine.plan import check_length, shape_from
from paribus.engine.recipe import load_settings
from paribus.engine.train.hardware import best_precision, compute_dtype
from paribus.engine.train.world import pick_device

BERT_VOCABULARY = Vocabulary(30522, cls=101, sep=102, mask=103, special_ids=frozenset({0, 100}))
DEFAULT_BATCH = {"cpu": 4, "cuda": 32}


@dataclass(frozen=True)
class Workload:
    settings: Settings
    data: Path | None = None  # a corpus; without one, every sequence is full of random tokens

    @classmethod
    def parse(cls, recipe: str, overrides: list[str], data: Path | None) -> "Workload":
        """A recipe's batch is meant for many devices, so the default here is one micro-batch."""
        settings = load_settings(recipe, overrides)
        if settings.init:
            raise UserError("Benchmarks start from random weights. Give the model's shape in place of init.")
        device = pick_device(settings.runtime.device)
        settings = load_settings(recipe, [f"train.batch_size={DEFAULT_BATCH[device.type]}", *overrides])
        if settings.train.precision == "auto":
            settings = updated(settings, {"train.precision": best_precision(device)})
        workload = cls(updated(settings, {"runtime.device": device.type}), data)
        check_length(settings.train.seq_len, workload.shape, "train.seq_len")
        return workload

    @property
    def device(self) -> torch.device:
        return pick_device(self.settings.runtime.device)

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.settings.train.precision, self.device)

    @property
    def shape(self) -> Shape:
        return shape_from(self.settings, Corpus.open(self.data).tokenizer.size if self.data else BERT_VOCABULARY.size)

    @property
    def micro_batch_size(self) -> int:
        return self.settings.runtime.micro_batch_size or self.settings.train.batch_size

    def steps(self, count: int) -> list[Step]:
        settings, size = self.settings, self.settings.train.batch_size
        micro = self.micro_batch_size
        if self.data:
            corpus = Corpus.open(self.data)
            sequences = corpus.sequences("train", settings.train.seq_len)
            batches = TrainingBatches(
                sequences, corpus.tokenizer, settings.objective, seed=0, batch_size=size, micro_batch_size=micro
            )
            return [batches[step] for step in range(count)]
        texts = np.random.default_rng(0).integers(1000, BERT_VOCABULARY.size, (count, size, settings.train.seq_len - 2))
        steps = []
        for rows in texts:
            parts = [
                make_batch(list(rows[i : i + micro]), BERT_VOCABULARY, settings.objective)
                for i in range(0, size, micro)
            ]
            steps.append(
                Step.of(parts, np.full(size, settings.train.seq_len), sum(len(part.targets) for part in parts))
            )
        return steps

    def describe(self) -> str:
        shape, train = self.shape, self.settings.train
        sequences = f"sequences of up to {train.seq_len} from {self.data}" if self.data else f"× {train.seq_len}"
        return f"{shape.layers} layers, {shape.hidden} wide, {train.batch_size} {sequences}, {train.precision}"
