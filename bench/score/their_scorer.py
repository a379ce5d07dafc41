"""Pseudo-log-likelihood in Transformers, in fp32 with SDPA. The masked copies of some sentences make a batch.

stock   sentences in their given order, and logits at every position, as in minicons and BabyLM's pipeline
tuned   sentences in order of length, so that there is next to no padding, and the head on target rows only
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from paribus.engine.model.huggingface.families import FAMILIES

# Sentences. At BLiMP's lengths their copies have about as many tokens as a batch of ours.
BATCH = {"cpu": 16, "cuda": 128}


class TheirScorer:
    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import AutoModelForMaskedLM, AutoTokenizer

        self._tokenizer, self._device = AutoTokenizer.from_pretrained(folder), device
        self._model = AutoModelForMaskedLM.from_pretrained(folder).to(device, torch.float32).eval()
        self._head = [getattr(self._model, name) for name in FAMILIES[self._model.config.model_type].names.head]

    @torch.inference_mode()
    def score(self, texts: Sequence[str], is_tuned: bool) -> list[float]:
        sequences = [torch.tensor(ids) for ids in self._tokenizer(list(texts))["input_ids"]]
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        order = lengths.argsort(stable=True) if is_tuned else torch.arange(len(texts))
        scores = torch.zeros(len(texts), dtype=torch.float64)
        for part in order.split(BATCH[self._device.type]):
            padded = torch.nn.utils.rnn.pad_sequence([sequences[i] for i in part], True, self._tokenizer.pad_token_id)
            places = torch.arange(padded.shape[1])
            owners, hidden = ((places > 0) & (places < lengths[part, None] - 1)).nonzero().T
            tensors = padded[owners], places < lengths[part[owners], None], hidden
            copies, is_real, hidden = (tensor.to(self._device) for tensor in tensors)
            scores.index_add_(0, part[owners], self._of_hidden(copies, is_real, hidden, is_tuned).double().cpu())
        return scores.tolist()

    def _of_hidden(self, copies: Tensor, is_real: Tensor, hidden: Tensor, is_tuned: bool) -> Tensor:
        rows = torch.arange(len(copies), device=self._device)
        targets, copies[rows, hidden] = copies[rows, hidden], self._tokenizer.mask_token_id
        x: Tensor = (self._model.base_model if is_tuned else self._model)(copies, is_real)[0][rows, hidden]
        for module in self._head if is_tuned else ():
            x = module(x)
        return x.log_softmax(1)[rows, targets]
