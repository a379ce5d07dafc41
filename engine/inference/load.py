"""A trained model, ready for text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from paribus.data.loader.batches import Batch
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.notation import plain
from paribus.data.tasks.example_batches import encode
from paribus.data.tasks.examples import Examples
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import World, pick_device
from paribus.engine.inference.predictions import outputs_of, predictions_from
from paribus.engine.model.classifier import Classifier
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.inputs import Inputs, to_device
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.trainable import Trainable
from paribus.engine.model.weights import initialize, joined
from paribus.engine.runs.sources import open_members
from paribus.kernels.dispatch.sdpa import with_sdpa
from paribus.kernels.dispatch.select import load_backend

BATCH_TOKENS = 4096

T = TypeVar("T")


def fp32_model(members: Sequence[Pretrained], device: torch.device) -> Trainable:
    ops, first = load_backend("auto", device, torch.float32), members[0]
    # On a GPU the fused attention runs only where a start-up check has passed, and fp32 would gain nothing from it.
    compute = Compute(with_sdpa(ops) if device.type == "cuda" else ops, torch.float32)
    model: Trainable
    with device:
        if first.task:
            model = Classifier(first.shape, [member.objective for member in members], first.task, compute)
        else:
            model = pretraining_model(first.shape, first.objective, compute)
    initialize(model, 0, joined([member.weights for member in members]) if first.task else first.weights)
    return model.eval()


class Model:
    """Made by `paribus.load`. It attends as its objective did."""

    def __init__(self, members: Sequence[Pretrained], device: torch.device) -> None:
        self._source, self._device = members[0].without_weights(), device
        self._tokenizer = self._source.task_tokenizer()
        self._module = fp32_model(members, device)
        self.objective: ObjectiveName = plain(self._source.objective)
        self.labels = self._source.task.labels if self._source.task else ()

    def logits(self, texts: Sequence[str]) -> list[Tensor]:
        """One fp32 `[tokens, vocabulary]` tensor for each text, [CLS] and [SEP] included."""
        self._source.require_head()
        assert isinstance(self._module, LanguageModel)
        return self._run(self._module.logits, texts)

    def encode(self, texts: Sequence[str]) -> list[Tensor]:
        """One fp32 `[tokens, hidden]` tensor for each text. Two joint encoders give their states side by side."""
        encoders = [module for name, module in self._module.named_modules() if name.endswith("encoder")]
        return self._run(lambda inputs: torch.cat([encoder(inputs) for encoder in encoders], 1), texts)

    def predict(self, examples: Sequence[str | Sequence[str]]) -> Tensor:
        """For texts or pairs of texts: `[examples, len(labels)]` probabilities, or `[examples]` scores."""
        if not isinstance(self._module, Classifier):
            raise UserError(f"{self._source.name} has no task to predict. Give a model from `paribus finetune`.")
        head, seq_len = self._module.head, self._source.seq_len
        if head.combine == "concatenation" and len(self._module.members) == 1:
            raise UserError(f"{self._source.name} is half of a model. Load the folder that holds both halves.")
        texts = [(example,) if isinstance(example, str) else tuple(example) for example in _listed(examples)]
        if any(len(example) != head.texts for example in texts):
            raise UserError(f"An example of {head.task} is {'one text' if head.texts == 1 else 'a pair of texts'}.")
        _check_texts([text for example in texts for text in example])
        encoded = encode(Examples.of(texts), self._tokenizer, seq_len, self._source.shape.pairs)
        return predictions_from(outputs_of(self._module, encoded, BATCH_TOKENS, World(self._device)), head)

    @torch.no_grad()
    def _run(self, function: Callable[[Inputs], Tensor], texts: Sequence[str]) -> list[Tensor]:
        results: list[Tensor] = []
        for sequences in _batched(self._tokenize(texts)):
            rows = function(to_device(Batch.of(sequences), self._device))
            results += rows.split([len(sequence) for sequence in sequences])
        return results

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Here a "[MASK]" in a text is the mask token."""
        tokenizer, positions = self._tokenizer, self._source.shape.positions
        _check_texts(_listed(texts))
        sequences = [[tokenizer.cls, *ids, tokenizer.sep] for ids in tokenizer.encode(texts, specials=True)]
        for index, sequence in enumerate(sequences):
            if len(sequence) > positions:
                raise UserError(f"Text {index} has {len(sequence):,} tokens; the model takes {positions}. Split it.")
        return sequences


def _listed(items: Sequence[T]) -> Sequence[T]:
    if isinstance(items, str):
        raise TypeError("Give a list of texts, not one string.")
    return items


def _check_texts(texts: Sequence[object]) -> None:
    for index, text in enumerate(texts):
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            raise UserError(f"Text {index} is not a string of valid Unicode: {text!r:.60}")


def _batched(sequences: list[list[int]]) -> Iterator[list[list[int]]]:
    batch: list[list[int]] = []
    tokens = 0
    for sequence in sequences:
        if batch and tokens + len(sequence) > BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append(sequence)
        tokens += len(sequence)
    if batch:
        yield batch


def load_model(name: str, device: str) -> Model:
    chosen = pick_device(device, fall_back=True)
    return Model(open_members(name), chosen)
