"""Turn settings into a run that can start: resolve what is left open, and refuse what cannot work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paribus.data.loader.objectives.masking import Masking
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import SHAPE_KEYS, Settings, defining, flatten, keys_where, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.hardware import best_precision
from paribus.engine.model.shape import Shape
from paribus.engine.runs.record import History, RateSearch, Tuning


@dataclass(frozen=True)
class Plan:
    settings: Settings  # `train.attention` may still be `auto`: the ranks choose it together
    shape: Shape
    given_weights: dict[str, Tensor] = field(default_factory=dict)  # the others start fresh
    tuning: Tuning | None = None  # None in pre-training
    rate_search: RateSearch | None = None
    text_fingerprint: str | None = None
    parent: History | None = None
    leader: Path | None = None  # a run that may have taken this one's first steps already

    def updated(self, values: dict[str, Any]) -> "Plan":
        return replace(self, settings=updated(self.settings, values))


def resolve(settings: Settings, shape: Shape, device: torch.device, previous: Settings | None, out: Path) -> Settings:
    """Fill in the shape and what `auto` means. A run that resumes keeps its choices, and must keep all else."""
    settings = with_shape(settings, shape)
    if previous:
        now, then = flatten(settings), flatten(previous)
        left_open = [key for key in keys_where(lambda role: role.kept) if now[key] in ("auto", None)]
        settings = updated(settings, {key: then[key] for key in left_open})
        check_same_run(settings, previous, out)
    elif settings.train.precision == "auto":
        settings = updated(settings, {"train.precision": best_precision(device)})
    return settings


def with_shape(settings: Settings, shape: Shape) -> Settings:
    """Two keys stay open if they are. Runs of the first release took them from `init`, and no setting said so."""
    left_open = {f"model.{name}" for name in ("eps", "segments") if getattr(settings.model, name) is None}
    keys = [key for key in SHAPE_KEYS if key not in left_open]
    return updated(settings, {key: getattr(shape, key.removeprefix("model.")) for key in keys})


def shape_from(settings: Settings, vocabulary: int) -> Shape:
    given = settings.model.model_dump(include={key.removeprefix("model.") for key in SHAPE_KEYS}, exclude_none=True)
    given.setdefault("intermediate", 4 * settings.model.hidden)
    return Shape(vocabulary, **given)


def check_length(seq_len: int, shape: Shape, option: str) -> None:
    if seq_len > shape.positions:
        raise UserError(
            f"{option} is {seq_len}, but the model has {shape.positions} positions (model.positions). Lower it."
        )


def check_words(masking: Masking, tokenizer: Tokenizer) -> None:
    if masking.unit != "token" and tokenizer.vocabulary.continuing_ids is None:
        raise UserError(
            f"mask.unit={masking.unit} needs to know which tokens form a word, and the corpus's tokenizer marks none "
            "with ##, Ġ or ▁. Use mask.unit=token, or another tokenizer."
        )


def check_same_run(settings: Settings, previous: Settings, out: Path) -> None:
    then = flatten(previous)
    changes = [f"  {key}: {then[key]} then, {now} now" for key, now in defining(settings).items() if now != then[key]]
    if changes:
        lines = [f"{out} was begun with other settings:", *changes, "Restore them, or use another --out."]
        raise UserError("\n".join(lines))


def shared_by_ranks(plan: Plan, data_fingerprint: str, tokenizer_fingerprint: str) -> dict[str, Any]:
    """All that decides the result or a collective. Paths may differ, since each node may have its own copies."""
    values, alike = flatten(plan.settings), keys_where(lambda role: role.ranks == "alike")
    settings = defining(plan.settings) | {key: values[key] for key in alike}
    sources = plan.tuning and [digest[:12] for digest in plan.tuning.source_hashes]
    return settings | {"init": sources, "data": data_fingerprint[:12], "tokenizer": tokenizer_fingerprint[:12]}


def check_same_ranks(ranks: Sequence[dict[str, Any]]) -> None:
    for rank, own in enumerate(ranks):
        changes = [f"  {key}: {first} and {own[key]}" for key, first in ranks[0].items() if own[key] != first]
        if changes:
            advice = "Give every node the same data and settings, with no `auto` where their GPUs differ."
            raise UserError("\n".join([f"Ranks 0 and {rank} differ:", *changes, advice]))
