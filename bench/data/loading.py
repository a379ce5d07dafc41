"""The loader on one core, with batches of the paper's size."""

import statistics
import time
from pathlib import Path

from paribus.data.corpus.corpus import Corpus
from paribus.data.loader.batches import TrainingBatches
from paribus.data.loader.objectives import OBJECTIVES, ObjectiveName
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking

BATCH_SIZE, SEQ_LEN = 256, 512
_MICRO_BATCH_SIZE, _STEPS = 32, 30
LOADS = {name: (name, BERT_MASKING) for name in [*OBJECTIVES, "{mntp: 15, l2r: 1}"]} | {
    "mlm, words": ("mlm", Masking(unit="word")),
    "mlm, spans": ("mlm", Masking(unit="span")),
    "mlm, spans at 40%": ("mlm", Masking(0.4, "span")),
}


def _batches(path: Path, objective: ObjectiveName, masking: Masking) -> TrainingBatches:
    corpus = Corpus.open(path)
    sequences = corpus.sequences("train", SEQ_LEN)
    return TrainingBatches(
        sequences,
        corpus.tokenizer,
        objective,
        seed=0,
        batch_size=BATCH_SIZE,
        micro_batch_size=_MICRO_BATCH_SIZE,
        masking_at=lambda _: masking,
    )


def loader_rate(path: Path, objective: ObjectiveName, masking: Masking) -> float:
    """Real tokens a second, the median over steps."""
    batches, rates = _batches(path, objective, masking), []
    for step in range(_STEPS):
        start = time.perf_counter()
        rates.append(batches[step].tokens / (time.perf_counter() - start))
    return statistics.median(rates)


def seconds_to_first_batch(path: Path) -> float:
    """From opening the corpus. The first call also builds its index."""
    start = time.perf_counter()
    _batches(path, *LOADS["mlm"])[0]
    return time.perf_counter() - start
