"""Whole training steps, with dropout, clipping and the optimizer: ours, and those of Hugging Face Transformers.

stock     the model as Transformers' own scripts use it: SDPA, autocast and torch's fused AdamW
tuned     stock, with the masked head on target rows only, and a heap that keeps its pages
compiled  tuned, under torch.compile
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.bench.workload import Workload
from paribus.data.batches import Batch, Step
from paribus.engine.job import build_trainer, settle_alone
from paribus.engine.model.huggingface.names import SHAPE_FIELDS
from paribus.engine.plan import Plan
from paribus.engine.train.hardware import keep_freed_memory
from paribus.engine.train.step import Trainer
from paribus.engine.train.world import World

OURS, PEERS = "paribus", ("stock", "tuned", "compiled")
_IGNORED = -100

Work = Callable[[], object]


def our_trainer(workload: Workload) -> Trainer:
    """As `paribus pretrain` would set it up, the choice of attention included."""
    world = World(workload.device)
    trainer = build_trainer(*settle_alone(Plan(workload.settings, workload.shape), world), world)
    trainer.loss_scale.value = min(trainer.loss_scale.value, 1024.0)  # a skipped step would be too fast
    return trainer


def contender(name: str, workload: Workload) -> Callable[[Step], Work]:
    """A function that readies a step's batches, outside the timing, and returns the work to time."""
    if name != OURS:
        return _Peer(name, workload).ready
    trainer = our_trainer(workload)
    return lambda step: lambda: trainer.step(step, workload.settings.optim.lr)


class _Peer:
    """Transformers has no reverse mask, so for `r2l` it does the same work from left to right."""

    def __init__(self, mode: str, workload: Workload) -> None:
        from transformers import BertConfig, BertForMaskedLM, BertLMHeadModel

        if mode != "stock":
            keep_freed_memory()
        settings, shape = workload.settings, workload.shape
        self._device, self._dtype, self._is_causal = workload.device, workload.dtype, settings.objective != "mlm"
        fields: dict[str, Any] = {theirs: getattr(shape, ours) for ours, theirs in SHAPE_FIELDS.items()}
        fields |= {"hidden_dropout_prob": settings.model.dropout, "is_decoder": self._is_causal, "use_cache": False}
        config = BertConfig(**fields, attention_probs_dropout_prob=settings.model.attention_dropout)
        self._model: Any = (BertLMHeadModel if self._is_causal else BertForMaskedLM)(config)
        self._model.to(self._device).train()
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=settings.optim.lr, fused=True)
        self._scaler = torch.amp.GradScaler(self._device.type, init_scale=1024.0, enabled=self._dtype == torch.float16)
        loss = self._whole_head if self._is_causal or mode == "stock" else self._target_rows_head
        self._loss = torch.compile(loss) if mode == "compiled" else loss

    def ready(self, step: Step) -> Work:
        batches = [self._padded(batch) for batch in step.micro_batches]

        def work() -> None:
            for batch in batches:
                with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                    loss = self._loss(*batch)
                self._scaler.scale(loss / len(batches)).backward()
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.zero_grad()

        return work

    def _padded(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        """To the longest sequence. Full batches get no attention mask, which lets SDPA take its fastest path."""
        labels = batch.tokens.astype(np.int64)
        if not self._is_causal:
            labels[:] = _IGNORED
            labels[batch.target_rows] = batch.targets
        rows = torch.from_numpy(np.stack([batch.tokens, labels], 1)).split(np.diff(batch.offsets).tolist())
        padded = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=_IGNORED)
        tokens, targets = padded.permute(2, 0, 1).contiguous().to(self._device)
        mask = tokens >= 0
        return tokens.clamp(min=0), None if mask.all() else mask, targets, (targets.flatten() >= 0).nonzero().flatten()

    def _whole_head(self, tokens: Tensor, mask: Tensor | None, labels: Tensor, rows: Tensor) -> Any:
        return self._model(input_ids=tokens, attention_mask=mask, labels=labels).loss

    def _target_rows_head(self, tokens: Tensor, mask: Tensor | None, labels: Tensor, rows: Tensor) -> Any:
        hidden = self._model.bert(input_ids=tokens, attention_mask=mask).last_hidden_state.flatten(0, 1)
        return F.cross_entropy(self._model.cls(hidden[rows]), labels.flatten()[rows])
