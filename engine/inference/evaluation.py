"""A model's loss on a corpus's validation split, or its accuracy on minimal pairs, under its own objective, in fp32."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import why_no_validation
from paribus.data.loader.batches import validation_step
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.notation import plain
from paribus.data.tasks.minimal_pairs import MinimalPairs
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.hardware import configure
from paribus.engine.device.world import join, pick_device
from paribus.engine.inference.fp32 import BATCH_TOKENS, fp32_model
from paribus.engine.inference.scoring import pair_margins, scorer_of
from paribus.engine.runs.sources import open_model
from paribus.engine.train.plan import check_length, check_words
from paribus.engine.train.step import mean_losses


@dataclass(frozen=True)
class Evaluation:
    objective: ObjectiveName
    loss: float  # nats for each target
    targets: int
    tokens: int
    sequences: int
    seq_len: int


@dataclass(frozen=True)
class PairEvaluation:
    objective: ObjectiveName
    scorer: str
    accuracy: float  # times 100, as those below are
    pairs: int
    files: int
    ties: int
    phenomena: dict[str, float]
    paradigms: dict[str, float]


def evaluate_pairs(name: str, pairs: MinimalPairs) -> PairEvaluation:
    source, device = open_model(name), pick_device("auto", fall_back=True)
    configure(device)
    margins = pair_margins(source, pairs, device)
    return PairEvaluation(
        objective=plain(source.objective),
        scorer=scorer_of(source.objective),
        accuracy=pairs.accuracy(margins),
        pairs=len(pairs),
        files=len(set(pairs.groups)),
        ties=int((margins == 0).sum()),
        phenomena=pairs.by_phenomenon(margins),
        paradigms=pairs.by_paradigm(margins),
    )


def evaluate(name: str, data: Path, limit: int, seq_len: int | None = None) -> Evaluation:
    corpus, device = Corpus.open(data), pick_device("auto", fall_back=True)
    if not corpus.shards("validation"):
        raise UserError(f"{data} has no validation split. {why_no_validation(corpus)}")
    source = open_model(name)
    source.require_own_heads()
    source.require_vocabulary(corpus.tokenizer, data)
    check_words(source.masking, corpus.tokenizer)
    seq_len = seq_len or source.seq_len
    check_length(seq_len, source.shape, "--seq-len")
    corpus.verify("validation", with_other_ranks=True)
    sequences = corpus.sequences("validation", seq_len)

    configure(device)
    with join(device) as world:
        share: dict[str, Any] = {
            "micro_batch_size": max(1, BATCH_TOKENS // seq_len),
            "rank": world.rank,
            "ranks": world.size,
        }
        sample = validation_step(
            sequences, corpus.tokenizer, source.objective, limit=limit, masking=source.masking, **share
        )
        if not sample.targets:
            raise UserError(f"The validation split of {data} has nothing to predict: all its tokens are special.")
        loss, _ = mean_losses(fp32_model([source], device), sample, world)
    if not math.isfinite(loss):
        raise UserError(f"The loss of {name} is not finite: its weights have diverged.")
    return Evaluation(plain(source.objective), loss, sample.targets, sample.tokens, min(limit, len(sequences)), seq_len)
