"""A trained model, ready for text."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from paribus.data.loader.batches import Batch
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.notation import plain
from paribus.data.loader.objectives.packed import Int64
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import pick_device
from paribus.engine.inference.fp32 import BATCH_TOKENS, by_length, fp32_model
from paribus.engine.inference.predictions import check_texts, predict_examples
from paribus.engine.inference.scoring import Passes, require_scoring_head
from paribus.engine.model.inputs import Inputs, to_device
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.runs.sources import open_members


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

    def score(self, texts: Sequence[str]) -> list[float]:
        """For each text, the sum of its tokens' log-probabilities, as the objective's scorer gives them."""
        require_scoring_head(self._source)
        check_texts(texts := _listed(texts))
        passes = Passes(self._source.objective, self._tokenizer, texts)
        self._check_lengths(passes.text_lengths)
        return [float(score) for score in passes.scores(self._module)]

    def predict(self, examples: Sequence[str | Sequence[str]]) -> Tensor | list[Tensor]:
        """For texts or pairs of texts: `[examples, len(labels)]` probabilities, or `[examples]` scores.

        Where the labels are on words, each example is a list of words, and gives `[words, len(labels)]` probabilities.
        """
        return predict_examples(self._module, self._source, self._tokenizer, examples)

    @torch.no_grad()
    def _run(self, function: Callable[[Inputs], Tensor], texts: Sequence[str]) -> list[Tensor]:
        """Here a "[MASK]" in a text is the mask token."""
        check_texts(texts := _listed(texts))
        tokenizer, results = self._tokenizer, dict[int, Tensor]()
        sequences = [[tokenizer.cls, *ids, tokenizer.sep] for ids in tokenizer.encode(texts, specials=True)]
        self._check_lengths(lengths := np.array([len(sequence) for sequence in sequences], np.int64))
        for part in by_length(lengths, BATCH_TOKENS):
            rows = function(to_device(Batch.of([sequences[index] for index in part]), self._device))
            results.update(zip(part.tolist(), rows.split(lengths[part].tolist()), strict=True))
        return [results[index] for index in range(len(sequences))]

    def _check_lengths(self, lengths: Int64) -> None:
        for index, length in enumerate(lengths):
            if length > (positions := self._source.shape.positions):
                raise UserError(f"Text {index} has {length:,} tokens; the model takes {positions}. Split it.")


def _listed(items: Sequence[str]) -> Sequence[str]:
    if isinstance(items, str):
        raise TypeError("Give a list of texts, not one string.")
    return list(items)


def load_model(name: str, device: str) -> Model:
    chosen = pick_device(device, fall_back=True)
    return Model(open_members(name), chosen)
