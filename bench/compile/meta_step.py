"""A training step on `meta` tensors: it makes every launch of a real one, and computes nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from paribus.bench.compile.request import Request
from paribus.data.loader.batches import Step, make_batch
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.tokenizer.vocabulary import Vocabulary
from paribus.engine.config.settings import OptimSettings
from paribus.engine.device.world import World
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.noise import Noise
from paribus.engine.model.shape import Shape
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.step import Trainer
from paribus.kernels.dispatch.select import load_backend

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_META = torch.device("meta")


def run_step(
    request: Request, objective: ObjectiveName, lengths: Sequence[int], seed: int = 0, **switches: Any
) -> None:
    """A step under each update rule, on sequences of these lengths, [CLS] and [SEP] included.

    The model is BERT, but for the fields of its shape that `switches` has.
    """
    dtype = DTYPES[request.precision]
    shape = Shape(request.vocabulary, 2, request.hidden, request.heads, intermediate=4 * request.hidden, **switches)
    compute = Compute(load_backend("triton", _META, dtype), dtype)
    with _META:
        model = pretraining_model(shape, objective, compute, Noise(request.dropout, request.dropout, seed))
    vocabulary = Vocabulary(request.vocabulary, cls=0, sep=1, mask=2)
    texts = [np.full(length - 2, vocabulary.ordinary_ids[0]) for length in lengths]
    batch = make_batch(texts, vocabulary, objective, seed=seed)
    for settings in (OptimSettings(name="adamw"), OptimSettings(name="lamb")):
        trainer = Trainer(model, Optimizer(compute, settings), World(_META))
        trainer.queue(Step([batch], targets=len(batch.targets)), settings.lr)
