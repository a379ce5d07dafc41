"""A task's examples, read and tokenized once however many runs use them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.batches import Targets
from paribus.data.loader.order import subset_rows
from paribus.data.tasks.catalog import Task
from paribus.data.tasks.example_batches import Encoded, PairFormat, encode
from paribus.data.tasks.examples import Examples, read_examples
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import TrainSettings
from paribus.engine.core.messages import say
from paribus.engine.finetune.scores import score
from paribus.engine.model.classifier import Coding


@dataclass(frozen=True)
class Splits:
    task: Task
    examples: dict[str, Examples]  # by split
    _encoded: dict[tuple[str, str, int, PairFormat], Encoded] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, task: Task, data: Path) -> "Splits":
        return cls(task, {split: read_examples(task, data, split, say) for split in ("train", "dev")})

    def with_tests(self, data: Path) -> "Splits":
        """Add those of the task's other splits that can be read."""
        examples = dict(self.examples)
        for split in (split for split in self.task.splits if split not in self.examples):
            try:
                examples[split] = read_examples(self.task, data, split, say)
            except DataError as error:
                say(f"{error} The grid goes on without that split, which only `submit` needs.")
        return replace(self, examples=examples)

    def capped(self, settings: TrainSettings) -> "Splits":
        """With only the training examples that `train.share` and `train.max_rows` leave."""
        if (count := settings.rows_of(self.size)) == self.size:
            return self
        rows = np.sort(subset_rows(np.arange(count), self.size))
        return replace(self, examples=self.examples | {"train": self.examples["train"].take(rows.tolist())})

    @property
    def size(self) -> int:
        return len(self.examples["train"])

    @property
    def fingerprint(self) -> str:
        return json_digest([self.examples[split].fingerprint for split in ("train", "dev")])

    @property
    def predicted(self) -> dict[str, str]:
        """The fingerprints of the splits that a grid's best run predicts."""
        return {split: examples.fingerprint for split, examples in self.examples.items() if split != "train"}

    @property
    def dev_labels(self) -> Targets:
        return np.asarray(self.examples["dev"].labels)

    @property
    def dev_sentences(self) -> list[int]:
        """If the labels are on words: how many each dev sentence has."""
        return list(map(len, self.examples["dev"].texts)) if self.task.level == "word" else []

    def dev_score(self, predictions: NDArray[np.float32]) -> float:
        return score(self.task.metric, predictions, self.dev_labels, self.task.labels, self.dev_sentences)

    def coding(self, tokenizer: Tokenizer) -> Coding:
        """For work that begins now. STS-B keeps its scale, on which published results were trained."""
        texts = (text for split in ("train", "dev") for example in self.examples[split].texts for text in example)
        coding = Coding(tokenizer.markers_in("\n".join(texts)))
        if self.task.labels or not self.task.files:
            return coding
        scores = np.asarray(self.examples["train"].labels, np.float64)
        return replace(coding, mean=float(scores.mean()), deviation=float(scores.std()) or 1.0)

    def encoded(self, split: str, tokenizer: Tokenizer, seq_len: int, pairs: PairFormat) -> Encoded:
        key = self.examples[split].fingerprint, tokenizer.fingerprint, seq_len, pairs
        if key not in self._encoded:
            self._encoded[key] = encode(self.examples[split], tokenizer, seq_len, pairs)
        return self._encoded[key]
