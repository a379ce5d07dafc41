"""Training steps in Hugging Face Transformers.

stock     the model as Transformers' own scripts use it: SDPA, autocast and torch's fused AdamW
tuned     stock, with the masked head on target rows only, and a heap that keeps its pages
compiled  tuned, under torch.compile
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.bench.harness.synthetic import BERT_VOCABULARY
from paribus.bench.harness.workload import Workload
from paribus.data.corpus.corpus import Corpus
from paribus.data.loader.batches import Batch, Step
from paribus.data.loader.objectives import objective_named
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.device.hardware import keep_freed_memory
from paribus.engine.finetune.start import task_head
from paribus.engine.model.huggingface.config_json import ConfigFacts
from paribus.engine.model.huggingface.families import Family, family_for

MODES = ("stock", "tuned", "compiled")
_IGNORED = -100


class Padded(NamedTuple):
    inputs: dict[str, Tensor]  # by Transformers' names
    labels: Tensor
    rows: Tensor  # the labels that count, among all of them laid flat


def require_transformers(otherwise: str = "") -> None:
    if not find_spec("transformers"):
        raise UserError(f"The comparison needs the package `transformers`. Install it{otherwise}.")


def their_family(workload: Workload) -> Family:
    """The one that an export of the model would have."""
    settings = workload.settings
    if objective_named(settings.objective).detects and not workload.task:
        raise TrainingError(f"Transformers has no class that trains {settings.objective}.")
    task = task_head(workload.task, settings) if workload.task else None
    try:
        return family_for("this model", workload.shape, settings.objective, task, _pad(workload))
    except UserError as error:
        raise TrainingError(str(error)) from None


def _pad(workload: Workload) -> int:
    return Corpus.open(workload.data).tokenizer.pad if workload.data and not workload.task else 0


def their_model(workload: Workload) -> Any:
    """Transformers has no reverse mask, so for `r2l` it does the same work from left to right.

    It has no prefixes or weights either. There it attends both ways, and takes the plain mean over the same targets.
    """
    import transformers

    settings, family = workload.settings, their_family(workload)
    task = task_head(workload.task, settings) if workload.task else None
    is_causal = objective_named(settings.objective).is_directional
    rates = settings.model.dropout, settings.model.attention_dropout
    facts = ConfigFacts(workload.shape, *rates, is_causal, _pad(workload))
    fields = family.fields(facts, task, BERT_VOCABULARY.cls, BERT_VOCABULARY.sep) | {"use_cache": False}
    architecture = getattr(transformers, family.architecture(settings.objective, task))
    model = architecture(architecture.config_class(**fields, **({"num_labels": task.outputs} if task else {})))
    if is_causal and not task:
        model.loss_type = "ForCausalLM"  # which Transformers would fall back on, with a warning
    return model


def padded(batch: Batch, workload: Workload, device: torch.device) -> Padded:
    """To the longest sequence. Full batches get no attention mask, which lets SDPA take its fastest path."""
    lengths = np.diff(batch.cu_seqlens)
    is_real = np.arange(lengths.max()) < lengths[:, None]

    def pad(values: Any, filler: int = 0) -> Tensor:
        slots = np.full(is_real.shape, filler, np.int64)
        slots[is_real] = values
        return torch.from_numpy(slots)

    inputs = {"input_ids": pad(batch.tokens)} | ({} if is_real.all() else {"attention_mask": torch.from_numpy(is_real)})
    if workload.task:
        if workload.shape.segments > 1 and their_family(workload).has_segments:
            inputs["token_type_ids"] = pad(batch.segments)
        labels = torch.from_numpy(batch.targets).to(torch.int64 if workload.task.labels else torch.float32)
    elif not objective_named(workload.settings.objective).is_directional:
        targets = np.full(len(batch.tokens), _IGNORED)
        targets[batch.target_rows] = batch.targets
        labels = pad(targets, _IGNORED)
    else:
        labels = pad(batch.tokens, _IGNORED)
    rows = (labels.flatten() != _IGNORED).nonzero().flatten()
    return Padded({name: value.to(device) for name, value in inputs.items()}, labels.to(device), rows.to(device))


class Peer:
    def __init__(self, mode: str, workload: Workload) -> None:
        if mode != "stock":
            keep_freed_memory()
        self._workload, self._device, self._dtype = workload, workload.device, workload.dtype
        self.model = their_model(workload).to(self._device).train()
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=workload.settings.optim.lr, fused=True)
        self._scaler = torch.amp.GradScaler(self._device.type, init_scale=1024.0, enabled=self._dtype == torch.float16)
        is_masked = not (objective_named(workload.settings.objective).is_directional or workload.task)
        self._head = [getattr(self.model, name) for name in their_family(workload).names.head] if is_masked else []
        loss = self._target_rows_head if is_masked and mode != "stock" else self._whole_head
        self.loss: Callable[[Padded], Any] = torch.compile(loss) if mode == "compiled" else loss

    def ready(self, step: Step) -> Callable[[], None]:
        from torch._dynamo.exc import TorchDynamoException  # only here: it would add 140 MiB to our own step's memory

        batches = [padded(batch, self._workload, self._device) for batch in step.micro_batches]

        def work() -> None:
            try:
                for batch in batches:
                    with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                        loss = self.loss(batch)
                    self._scaler.scale(loss / len(batches)).backward()
            except TorchDynamoException as error:
                raise TrainingError(f"torch.compile failed: {str(error).strip().splitlines()[0]}") from None
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.zero_grad()

        return work

    def _whole_head(self, batch: Padded) -> Any:
        return self.model(**batch.inputs, labels=batch.labels).loss

    def _target_rows_head(self, batch: Padded) -> Any:
        x = self.model.base_model(**batch.inputs).last_hidden_state.flatten(0, 1)[batch.rows]
        for module in self._head:
            x = module(x)
        return F.cross_entropy(x, batch.labels.flatten()[batch.rows])
