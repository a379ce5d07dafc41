"""A trained model, ready for text."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from paribus.data.batches import Batch
from paribus.data.objectives import Objective
from paribus.engine.errors import UserError
from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Inputs, to_device
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import initial_weights
from paribus.engine.sources import open_model
from paribus.engine.train.world import pick_device
from paribus.kernels.sdpa import with_sdpa
from paribus.kernels.select import load_backend

BATCH_TOKENS = 4096


def fp32_model(source: Pretrained, device: torch.device) -> LanguageModel:
    ops = load_backend("auto", device, torch.float32)
    # On a GPU the fused attention runs only where a start-up check has passed, and fp32 would gain nothing from it.
    compute = Compute(with_sdpa(ops) if device.type == "cuda" else ops, torch.float32)
    with device:
        model = LanguageModel(source.shape, source.objective, compute)
    model.load_state_dict(initial_weights(source.shape, 0, source.weights))
    return model.eval()


class Model:
    """Made by `paribus.load`. It attends as its objective did, and a "[MASK]" in a text is the mask token."""

    def __init__(self, source: Pretrained, device: torch.device) -> None:
        self.objective: Objective = source.objective
        self._tokenizer = source.require_tokenizer()
        self._module = fp32_model(source, device)
        self._source = source.without_weights()
        self._device = device

    def logits(self, texts: Sequence[str]) -> list[Tensor]:
        """One fp32 `[tokens, vocabulary]` tensor for each text, [CLS] and [SEP] included."""
        self._source.require_head()
        return self._run(self._module.logits, texts)

    def encode(self, texts: Sequence[str]) -> list[Tensor]:
        """One fp32 `[tokens, hidden]` tensor for each text, [CLS] and [SEP] included."""
        return self._run(lambda inputs: self._module.encoder(inputs)[0], texts)

    @torch.no_grad()
    def _run(self, function: Callable[[Inputs], Tensor], texts: Sequence[str]) -> list[Tensor]:
        results: list[Tensor] = []
        for sequences in _batched(self._tokenize(texts)):
            rows = function(to_device(Batch.of(sequences), self._device))
            results += rows.split([len(sequence) for sequence in sequences])
        return results

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        if isinstance(texts, str):
            raise TypeError("Give a list of texts, not one string.")
        tokenizer, positions = self._tokenizer, self._source.shape.positions
        sequences = [[tokenizer.cls, *ids, tokenizer.sep] for ids in tokenizer.encode(texts, specials=True)]
        for index, sequence in enumerate(sequences):
            if len(sequence) > positions:
                raise UserError(f"Text {index} has {len(sequence):,} tokens; the model takes {positions}. Split it.")
        return sequences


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
    chosen = pick_device(device)
    return Model(open_model(name), chosen)
