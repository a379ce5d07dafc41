from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Barrier

import numpy as np
import pytest
import torch

from paribus.data.tasks.example_batches import Encoded, to_batch
from paribus.engine.config.settings import updated
from paribus.engine.device.world import World
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.inference.predictions import Stopped, outputs_of, prediction_tokens
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.inputs import to_device
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import initialize
from paribus.kernels import cpu
from paribus.kernels.dispatch.sdpa import with_sdpa
from tests.engine.device.test_memory import Allocations
from tests.support.gpus import CUDA
from tests.support.models import CPU

LENGTHS = np.random.default_rng(0).integers(3, 40, 50)


def examples(lengths):
    lengths = np.asarray(lengths)
    tokens = np.random.default_rng(0).integers(5, 50, lengths.sum(), np.int32)
    return Encoded(tokens, lengths.cumsum() - lengths, lengths, lengths, np.zeros(len(lengths), np.int32), "")


def classifier(layers=2, ops=cpu):
    head = TaskHead("task", 1, ("no", "yes"))
    model = Classifier(Shape(50, layers, 32, 2, 128, 64), ["mlm"], head, Compute(ops, torch.float32))
    initialize(model, 0, {})
    return model.eval()


def inputs(encoded, rows):
    return to_device(to_batch(encoded, np.asarray(rows)), CPU)


@pytest.mark.parametrize("tokens", [1, 100, 10_000])
def test_batches_fill_their_tokens_and_outputs_keep_the_examples_order(tokens, monkeypatch):
    model, split, padded = classifier(), examples(LENGTHS), []
    alone = torch.cat([model.outputs(inputs(split, [row])) for row in range(len(split))])
    outputs = model.outputs
    monkeypatch.setattr(model, "outputs", lambda batch: padded.append(batch.packing) or outputs(batch))
    torch.testing.assert_close(outputs_of(model, split, tokens, World(CPU)), alone, rtol=0, atol=3e-7)
    for packing in padded:
        rows = len(packing.cu_seqlens) - 1
        assert rows == 1 or rows * packing.max_seqlen <= tokens
        assert packing is padded[-1] or (rows + 1) * packing.max_seqlen > tokens
    assert outputs_of(model, examples(LENGTHS[:0]), tokens, World(CPU)).shape == (0, 2)


@pytest.mark.parametrize("layers", [1, 2, 3, 12])
@pytest.mark.parametrize("ops", [cpu, with_sdpa(cpu)], ids=["fused", "sdpa"])
@pytest.mark.parametrize(("micro_batch_size", "length"), [(8, 64), (4, 16)], ids=["full", "lowered-for-short-texts"])
def test_predicting_takes_no_more_memory_than_training(layers, ops, micro_batch_size, length):
    settings = finetune_settings(["train.batch_size=8", "train.seq_len=64"])
    settings = updated(settings, {"model.layers": layers, "runtime.micro_batch_size": micro_batch_size})
    model, split = classifier(layers, ops), examples([length] * 128)
    train = partial(model, inputs(split, range(micro_batch_size)), Backward(torch.tensor(1.0)))
    train()  # makes the views of the flat buffers, which are no activations
    with Allocations() as training:
        train()
    with Allocations() as predicting:
        outputs_of(model, split, prediction_tokens(settings, split, World(CPU)), World(CPU))
    assert predicting.peak <= training.peak


def test_a_gpu_predicts_in_large_batches_up_to_a_bound():
    def tokens(batch_size, micro_batch_size, ranks=1):
        sizes = {"train.batch_size": batch_size, "runtime.micro_batch_size": micro_batch_size}
        return prediction_tokens(updated(finetune_settings([]), sizes), examples([30]), World(CUDA, size=ranks))

    assert (tokens(16, 16), tokens(32, 32), tokens(256, 256)) == (12_288, 24_576, 32_768)
    assert (tokens(32, 4, ranks=8), tokens(32, 4)) == (6 * 4 * 128, 6 * 4 * 30)


def test_a_stop_that_one_rank_sees_stops_all_at_the_same_batch(monkeypatch):
    barrier, sent, asked = Barrier(3, timeout=60), [None] * 3, [count(), count(), count()]

    def gather(world, value):
        sent[world.rank] = value
        barrier.wait()
        values = list(sent)
        barrier.wait()
        return values

    def as_rank(rank, model):
        def should_stop():
            return next(asked[rank]) == 2 and rank == 1

        with pytest.raises(Stopped):
            outputs_of(model, examples(LENGTHS), 40, World(CPU, rank, 3), should_stop)
        return next(asked[rank])

    monkeypatch.setattr(World, "gather", gather)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(as_rank, range(3), [classifier() for _ in range(3)])) == [3] * 3
