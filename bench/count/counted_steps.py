"""One training step of the Triton path and of stock Transformers, after a first that is not counted."""

from collections.abc import Callable
from importlib import import_module
from unittest import mock

import torch

from paribus.bench.count.as_on_cuda import AsOnCuda
from paribus.bench.count.tally import Tally
from paribus.bench.harness.peer import padded, their_model
from paribus.bench.harness.workload import DEFAULT_BATCH, Workload
from paribus.engine.device.world import World
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.noise import Noise
from paribus.engine.model.shape import Shape
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.step import Trainer
from paribus.kernels.dispatch.select import load_backend

_META, A100 = torch.device("meta"), 80


def counted_workload(recipe: str, overrides: list[str]) -> Workload:
    """A GPU's batch and precision, whatever this machine has."""
    defaults = [f"train.batch_size={DEFAULT_BATCH['cuda']}", "train.precision=bf16"]
    return Workload.parse(recipe, [*defaults, *overrides, "runtime.device=cpu"])


def gpu_trainer(workload: Workload, shape: Shape, device: torch.device) -> Trainer:
    """Eager, and with a GPU's ops on a device that has none. Something must stand in for their launches."""
    from paribus.kernels.triton.cublas import use_blas

    settings, dtype = workload.settings, workload.dtype
    ops = use_blas(load_backend("triton", _META, dtype), "torch" if dtype == torch.float32 else "cublas")
    compute, noise = Compute(ops, dtype), Noise(settings.model.dropout, settings.model.attention_dropout)
    with device:
        model = pretraining_model(shape, settings.objective, compute, noise)
    return Trainer(model, Optimizer(compute, settings.optim), World(device))


def count_ours(workload: Workload) -> Tally:
    from paribus.bench.compile.offline import listed_launches

    (step,), tally = workload.steps(1), Tally()
    with listed_launches(A100, tally.add_kernel):
        trainer = gpu_trainer(workload, workload.shape, _META)
        return _second(lambda: trainer.step(step, workload.settings.optim.lr), tally)


def count_stock(workload: Workload) -> Tally:
    """It is spared its loss scaler, and the copies that bring a batch to the GPU."""
    with _META:
        model = their_model(workload).train()
    batches = [padded(batch, workload, _META) for batch in workload.steps(1)[0].micro_batches]
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        for batch in batches:
            with AsOnCuda(workload.dtype):
                loss = model(**batch.inputs, labels=batch.labels).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    hidden = import_module("torch.optim.optimizer")  # torch deletes the attribute by which Python 3.10 would find it
    with (
        mock.patch.object(hidden, "_get_fused_kernels_supported_devices", return_value=["meta"]),
        mock.patch("torch.utils._foreach_utils._get_foreach_kernels_supported_devices", return_value=["meta"]),
    ):
        return _second(step, Tally())


def _second(step: Callable[[], object], tally: Tally) -> Tally:
    with Tally():
        step()
    tally.launches.clear()
    tally.bytes.clear()
    with tally:
        step()
    return tally
