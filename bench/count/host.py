"""The time that Python takes to queue an eager GPU step, with every kernel and GEMM stubbed.

That time depends on the depth of the model and not on its width, so the tensors are tiny ones on the CPU.
"""

import os
import statistics
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from paribus.bench.count.counted_steps import A100, gpu_trainer
from paribus.bench.harness.processes import in_new_process
from paribus.bench.harness.workload import Workload
from paribus.data.loader.batches import Step, make_batch
from paribus.data.tokenizer.vocabulary import Vocabulary

_WARMUP, _STEPS = 10, 100


def host_seconds(workload: Workload) -> float:
    return in_new_process(_measure, workload)


def _measure(workload: Workload) -> float:
    os.environ["TRITON_INTERPRET"] = "0"
    from paribus.bench.compile.offline import stubbed_launches

    def gemm(a: Tensor, b: Tensor, *_: object) -> Tensor:
        return a.new_empty((a.shape[0], b.shape[1]))

    torch.set_num_threads(1)
    settings, shape = workload.settings, replace(workload.shape, vocabulary=64, hidden=16, heads=1, intermediate=16)
    batch = make_batch([np.full(14, 3)] * 2, Vocabulary(64, cls=0, sep=1, mask=2), settings.objective)
    step, times = Step([batch] * len(workload.steps(1)[0].micro_batches), targets=len(batch.targets)), []
    with (
        stubbed_launches(A100, lambda *_: None),
        mock.patch("torch.mm", gemm),
        mock.patch("torch.nn.functional.linear", lambda x, weight, _: gemm(x, weight.T)),
        mock.patch.object(Tensor, "addmm_", lambda into, *_, **__: into),
    ):
        trainer = gpu_trainer(workload, shape, torch.device("cpu"))
        for _ in range(_WARMUP + _STEPS):
            started = time.thread_time()
            trainer.step(step, settings.optim.lr)()
            times.append(time.thread_time() - started)
    return statistics.median(times[_WARMUP:])
