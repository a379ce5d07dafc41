"""The contenders score the same sentences in turn. Tokenizing counts, and loading does not."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from paribus.bench.harness.peer import require_transformers
from paribus.bench.score.their_scorer import BATCH, TheirScorer
from paribus.data.io.hub import fetch
from paribus.data.loader.objectives import objective_named
from paribus.data.tasks.minimal_pairs import read_pairs
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.device.hardware import configure
from paribus.engine.inference.load import Model
from paribus.engine.model.huggingface.read import read_huggingface

_SHORT_SENTENCE = re.compile(r"(?<=\. )[A-Z][a-z]*(?: [a-z]+){4,11}\.")


@dataclass(frozen=True)
class Lap:
    """Times and leads are medians over the rounds."""

    contender: str
    seconds: float
    cpu_seconds: float
    lead: float  # ours
    cpu_lead: float
    largest_difference: float  # from our score of a sentence, in nats


def sample(path: Path | None, count: int, device: torch.device) -> list[str]:
    """Evenly spaced runs of one batch each. Neighbours are alike in length, so a peer pads as on the whole set."""
    if path:
        pairs = read_pairs(path, say)
        texts = list(chain.from_iterable(zip(pairs.good, pairs.bad, strict=True)))
    else:
        from pydoc_data.topics import topics

        texts = _SHORT_SENTENCE.findall(" ".join(" ".join(topics.values()).split()))
    texts, size = list(dict.fromkeys(texts)), BATCH[device.type]  # we alone would score a repeated one only once
    runs = [texts[start : start + size] for start in range(0, len(texts), size)]
    wanted = min(len(runs), -(-count // size))
    return [text for index in range(wanted) for text in runs[(2 * index + 1) * len(runs) // (2 * wanted)]][:count]


def race(name: str, texts: Sequence[str], rounds: int, device: torch.device) -> list[Lap]:
    """Ours comes first. The heap keeps its pages for all alike."""
    require_transformers()
    objective = objective_named((source := read_huggingface(name)).objective)
    if not objective.fills_masks or objective.offset:
        raise UserError(f"{name} does not fill masks as BERT does, which the loops in Transformers need. Give another.")
    configure(device)
    ours = Model([source], device)
    ours.score(texts[:4])  # it refuses a model with no head, for which Transformers would make one up
    theirs = TheirScorer(fetch(name, ["config.json"]), device)
    contenders: dict[str, Callable[[Sequence[str]], list[float]]] = {
        "paribus": ours.score,
        "stock": partial(theirs.score, is_tuned=False),
        "tuned": partial(theirs.score, is_tuned=True),
    }
    for score in contenders.values():
        score(texts[: BATCH[device.type]])

    times, scores = np.zeros((len(contenders), rounds, 2)), np.zeros((len(contenders), len(texts)))
    for turn in range(rounds):
        for index, score in enumerate(contenders.values()):
            start = _clocks()
            scores[index] = score(texts)
            times[index, turn] = np.subtract(_clocks(), start)
    figures = np.column_stack([np.median(times, 1), np.median(times / times[0], 1), abs(scores - scores[0]).max(1)])
    return [Lap(contender, *row) for contender, row in zip(contenders, figures.tolist(), strict=True)]


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()
