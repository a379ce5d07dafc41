"""CUDA graphs on a CPU.

A capture notes each torch op, C++ kernel and Triton launch with its tensors and with its other arguments as they were.
A replay makes those calls again on the same memory. So, as on a GPU, whatever the host worked out stays as it was.
"""

from contextlib import ExitStack, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from paribus.engine.device import startup
from paribus.engine.train import graphs
from paribus.kernels.cpu import native
from paribus.kernels.triton.launcher import Launcher


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays, self._patches = [], 0, ExitStack()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ == "_local_scalar_dense":
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        call = partial(op, *args, **kwargs or {})
        result = call()
        if not op.is_view:
            self.calls.append((call, tree_leaves(result)))
        return result

    def _noting(self, function):
        def noted(*args, **kwargs):
            self.calls.append((partial(function, *args, **kwargs), []))
            with _disable_current_modes():
                function(*args, **kwargs)

        return noted

    def capture_begin(self, pool, capture_error_mode):
        kernels = {name: self._noting(x) if callable(x) else x for name, x in vars(native.kernels).items()}
        self._patches.enter_context(
            mock.patch.multiple(native, kernels=SimpleNamespace(**kernels), to_dlpack=lambda x: x)
        )
        self._patches.enter_context(mock.patch.object(Launcher, "launch", self._noting(Launcher.launch)))
        self._patches.enter_context(self)

    def capture_end(self):
        self._patches.close()

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for call, outputs in self.calls:
            for output, fresh in zip(outputs, tree_leaves(call()), strict=False):
                if isinstance(output, torch.Tensor):
                    output.data.copy_(fresh)


def record_graphs(monkeypatch):
    """Make runs use graphs. Returns the list that gets each capture."""
    made, stream = [], SimpleNamespace(wait_stream=lambda _: None)
    answers = {"graph_pool_handle": 0, "memory_reserved": 0, "synchronize": None, "stream": nullcontext()}
    for name, answer in (answers | {"Stream": stream, "current_stream": stream}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: made.append(Recording()) or made[-1])
    monkeypatch.setattr(graphs, "_capturing_stream", graphs._capturing_stream.__wrapped__)
    monkeypatch.setattr(graphs.Graphs, "has_failed", False)
    monkeypatch.setattr(startup, "why_no_graphs", lambda *_: None)
    return made
