import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from paribus.bench.count.counted_steps import counted_workload, gpu_trainer
from paribus.data.loader.batches import Step
from paribus.data.tokenizer.vocabulary import Vocabulary
from paribus.engine.config.recipe import load_settings
from paribus.engine.config.settings import updated
from paribus.engine.core.exceptions import TrainingError
from paribus.engine.device.memory import USABLE_SHARE, Footprint
from paribus.engine.device.world import World
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.shape import Shape
from paribus.engine.runs.record import Tuning
from paribus.engine.train.job import build_trainer, with_micro_batch
from paribus.engine.train.plan import Plan, shape_from
from paribus.engine.train.step import Trainer
from paribus.kernels import cpu
from tests.support.gpus import CUDA, pretend_gpu
from tests.support.models import CPU, OBJECTIVES, random_batch
from tests.support.runs import finish, pretrain_arguments, run_here, start

BERT_BASE = Shape(30522)


class Allocations(TorchDispatchMode):
    """The most bytes that the tensors made inside held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def full_batch(settings, shape, sequences):
    return random_batch(
        settings.objective, [settings.train.seq_len - 2] * sequences, Vocabulary(shape.vocabulary, 2, 3, 4)
    )


@pytest.mark.parametrize("objective", ["mlm", "l2r", "electra"])
@pytest.mark.parametrize(("precision", "attention"), [("fp32", "fused"), ("bf16", "fused"), ("bf16", "sdpa")])
def test_the_count_bounds_real_steps_closely(objective, precision, attention):
    choices = [f"objective={objective}", f"train.precision={precision}", f"train.attention={attention}"]
    # With dropout, a CPU's SDPA keeps its scores. A GPU's never does.
    settings = load_settings(
        "bert-tiny", [*choices, "model.layers=4", f"model.attention_dropout={0.1 * (attention == 'fused')}"]
    )
    shape = shape_from(settings, 2000)
    batches = [full_batch(settings, shape, 8) for _ in range(2)]
    with Allocations() as allocations:
        trainer = build_trainer(Plan(settings, shape), cpu, World(CPU))
        trainer.step(Step(batches, targets=1000, tokens=2048), lr=1e-3)
    footprint = Footprint(shape, settings, World(CPU))
    assert allocations.peak <= footprint.state() + footprint.activations(8) <= 1.25 * allocations.peak


@pytest.mark.parametrize(("labels", "objectives"), [(3, ["mlm"]), (1000, ["mlm"]), (1000, ["l2r", "r2l"])])
def test_so_it_does_for_labels_on_words(labels, objectives):
    settings = load_settings("bert-tiny", ["train.precision=bf16", "train.attention=fused", "train.seq_len=64"])
    shape, head = shape_from(settings, 200), TaskHead("task", 1, ("label",) * labels, level="word")
    plan = Plan(settings, shape, tuning=Tuning(head=head, objectives=objectives, sources=[], source_hashes=[]))
    rows = np.arange(8 * 64)
    batch = replace(full_batch(settings, shape, 8), target_rows=rows, last_rows=rows, targets=np.zeros_like(rows))
    with Allocations() as allocations:
        build_trainer(plan, cpu, World(CPU)).step(Step([batch]), lr=1e-3)
    footprint = Footprint(shape, settings, World(CPU), len(objectives), labels)
    assert allocations.peak <= footprint.state() + footprint.activations(8) <= 1.25 * allocations.peak


def test_a_modern_models_memory_is_in_proportion_to_its_length_and_is_counted():
    def peak(length):
        sizes = ["model.layers=9", "model.hidden=32", "model.heads=1", "model.intermediate=48", "train.precision=fp32"]
        settings = load_settings("modernbert-base", [*sizes, f"train.seq_len={length}"])
        shape = shape_from(settings, 64)
        trainer, step = build_trainer(Plan(settings, shape), cpu, World(CPU)), Step([full_batch(settings, shape, 1)])
        trainer.module.encoder.blocks[0].weights  # noqa: B018 (the rotary table is made once)
        with Allocations() as allocations:
            trainer.step(step, lr=1e-3)
        assert allocations.peak <= Footprint(shape, settings, World(CPU)).activations(1) <= 1.25 * allocations.peak
        return allocations.peak

    assert peak(8192) <= 4.1 * peak(2048)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bert_base_at_32_by_512_fits_a_16_gb_v100(objective, monkeypatch):
    """The Triton backend's own allocations, on tensors without memory and with its kernels left out."""
    from paribus.bench.compile.offline import listed_launches

    workload = counted_workload(
        "bert-base", [f"objective={objective}", "train.precision=fp16", "train.attention=fused"]
    )
    settings = updated(workload.settings, {"train.batch_size": 256})
    with listed_launches(70, lambda *_: None), Allocations() as allocations:
        trainer = gpu_trainer(workload, BERT_BASE, torch.device("meta"))
        trainer.queue(Step([full_batch(settings, BERT_BASE, 32)] * 2), lr=0.0)

    pretend_gpu(monkeypatch, (7, 0), gib=15.7)
    alone, eight = (Footprint(BERT_BASE, settings, World(CUDA, size=ranks)) for ranks in (1, 8))
    assert allocations.peak <= alone.state() + alone.activations(32) <= 1.15 * allocations.peak
    assert eight.fit() == 32


def test_the_micro_batch_is_the_largest_that_fits(monkeypatch):
    pretend_gpu(monkeypatch, (7, 0), gib=16)
    settings = load_settings("bert-large", ["train.precision=fp16"])
    footprint = Footprint(shape_from(settings, 30522), settings, World(CUDA, size=8))
    size, room = footprint.fit(), USABLE_SHARE["cuda"] * 16 * 2**30 - footprint.state()
    assert footprint.activations(size) <= room < footprint.activations(size + 1)


def test_graphs_get_room_for_their_pool_or_stay_off(monkeypatch, capsys):
    pretend_gpu(monkeypatch, (7, 0), gib=16)

    def chosen(*overrides):
        settings = load_settings("bert-base", ["train.precision=fp16", *overrides])
        runtime = with_micro_batch(Plan(settings, BERT_BASE), World(CUDA)).settings.runtime
        return runtime.micro_batch_size, runtime.graphs

    (eager, _), (halved, has_graphs) = chosen("runtime.graphs=false"), chosen("runtime.graphs=true")
    assert (has_graphs, 0.45 * eager < halved <= 0.5 * eager, capsys.readouterr().err) == (True, True, "")
    assert chosen("runtime.graphs=true", f"runtime.micro_batch_size={eager}") == (eager, False)
    assert "without CUDA graphs" in capsys.readouterr().err
    pretend_gpu(monkeypatch, (7, 0), gib=10)  # half of its micro-batch would be too small
    assert chosen("runtime.graphs=true") == chosen("runtime.graphs=false")


@pytest.mark.parametrize("on_gpu", [False, True])
def test_running_out_of_memory_names_the_setting(on_gpu, corpus, tmp_path, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory") if on_gpu else torch.empty(2**60, dtype=torch.uint8)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", exhaust)
        with pytest.raises(TrainingError, match=r"Run again with runtime\.micro_batch_size=3"):
            run_here(corpus, tmp_path)
    assert run_here(corpus, tmp_path, runtime__micro_batch_size=3) == "finished"


def test_uneven_batches_do_not_make_a_cpu_run_grow(corpus, tmp_path):
    script = """if True:
        import atexit, pathlib, paribus.engine.cli
        atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]))
        paribus.engine.cli.main()"""

    def kib_after(steps):
        arguments = pretrain_arguments(corpus, tmp_path / str(steps), train__steps=steps, train__batch_size=20)
        return int(finish(start(sys.executable, "-c", script, *arguments)).stdout)

    assert kib_after(100) - kib_after(10) < 60_000
