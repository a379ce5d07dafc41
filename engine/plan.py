"""Turn settings into a run that can start: resolve what is left open, and refuse what cannot work."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paribus.data.corpus import Corpus
from paribus.engine.config import SHAPE_KEYS, Settings, flatten, updated
from paribus.engine.errors import UserError
from paribus.engine.model.shape import Shape
from paribus.engine.sources import open_model
from paribus.engine.train.hardware import best_precision
from paribus.engine.train.record import Record
from paribus.engine.train.run import Run


@dataclass(frozen=True)
class Plan:
    settings: Settings  # `train.attention` may still be `auto`: the ranks choose it together
    shape: Shape
    given_weights: dict[str, Tensor] = field(default_factory=dict)  # from `init`

    def updated(self, values: dict[str, Any]) -> "Plan":
        return replace(self, settings=updated(self.settings, values))


def make_plan(settings: Settings, corpus: Corpus, device: torch.device, run: Run) -> Plan:
    previous = run.record()
    if previous and previous.corpus_fingerprint != corpus.fingerprint:
        tokenizer = "" if previous.tokenizer_fingerprint == corpus.tokenizer.fingerprint else ", and another tokenizer"
        raise UserError(
            f"{run.path} was trained on the corpus {previous.corpus_fingerprint[:12]}, but {corpus.path} has the "
            f"fingerprint {corpus.fingerprint[:12]}{tokenizer}. Give the same corpus, or use another --out."
        )

    given: dict[str, Tensor] = {}
    if settings.init is None:
        shape = shape_from(settings, corpus.tokenizer.size)
    elif previous and run.checkpoints.paths():
        shape = previous.shape  # `init` is not needed again, and may be gone
    else:
        start = open_model(settings.init)
        start.require_vocabulary(corpus.tokenizer, corpus.path)
        shape, given = start.shape, start.weights
    check_length(settings.train.seq_len, shape, "train.seq_len")

    resolved: dict[str, Any] = {key: getattr(shape, key.removeprefix("model.")) for key in SHAPE_KEYS}
    if settings.init:
        folder = Path(settings.init).expanduser().resolve()
        if folder.exists() or (previous and previous.settings.init == str(folder)):
            resolved["init"] = str(folder)  # one spelling, so that the run can resume from another directory
    if settings.train.precision == "auto":
        resolved["train.precision"] = previous.settings.train.precision if previous else best_precision(device)
    if settings.train.attention == "auto" and previous:
        resolved["train.attention"] = previous.settings.train.attention
    if settings.train.epochs is not None:
        sequences = len(corpus.sequences("train", settings.train.seq_len))
        resolved["train.steps"] = math.ceil(settings.train.epochs * sequences / settings.train.batch_size)
    settings = updated(settings, resolved)
    if previous:
        check_same_run(settings, previous, run)
    return Plan(settings, shape, given)


def shape_from(settings: Settings, vocabulary: int) -> Shape:
    sizes = settings.model
    intermediate = sizes.intermediate or 4 * sizes.hidden
    return Shape(vocabulary, sizes.layers, sizes.hidden, sizes.heads, intermediate, sizes.positions)


def check_length(seq_len: int, shape: Shape, option: str) -> None:
    if seq_len > shape.positions:
        raise UserError(
            f"{option} is {seq_len}, but the model has {shape.positions} positions (model.positions). Lower it."
        )


def check_same_run(settings: Settings, previous: Record, run: Run) -> None:
    then = flatten(previous.settings)
    changes = [
        f"  {key}: {then[key]} then, {value} now"
        for key, value in flatten(settings).items()
        if value != then[key] and not key.startswith("runtime.")
    ]
    if changes:
        lines = [f"{run.path} holds a run with other settings:", *changes, "Restore them, or use another --out."]
        raise UserError("\n".join(lines))
