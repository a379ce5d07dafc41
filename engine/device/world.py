"""The processes of a run: one alone, or the ranks that torchrun started."""

import atexit
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from paribus.data.io.plurals import counted
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import Diverged, TrainingError, UserError
from paribus.engine.core.messages import say, under_torchrun
from paribus.engine.device.driver import why_unusable

T = TypeVar("T")

_joins = itertools.count()
_last_group: list[dist.ProcessGroup | None] = []


def ranks() -> int:
    return int(os.environ["WORLD_SIZE"]) if under_torchrun() else 1


def local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def unusable_gpu() -> str | None:
    """If the machine has a GPU that torch cannot use, the cause and its fix."""
    return None if torch.cuda.is_available() else why_unusable(torch.version.cuda)


def pick_device(name: str, *, fall_back: bool = False) -> torch.device:
    """This process's device for `auto`, `cpu` or `cuda`.

    `auto` refuses a machine whose GPU torch cannot use, since a run would keep the CPU's precision for good. Work
    that records nothing may `fall_back` to the CPU with a warning.
    """
    if name not in ("auto", "cpu", "cuda"):
        raise UserError(f"The device '{name}' is not one of auto, cpu and cuda.")
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        found, problem = f"torch {torch.__version__} sees no GPU", unusable_gpu()
        if name == "cuda":
            raise UserError(f"The device is set to cuda, but {found}. {problem or 'Run `paribus doctor`.'}")
        if problem and not fall_back:
            raise UserError(
                f"{found}. {problem}\n"
                "To use the CPU on purpose, set runtime.device=cpu, or put CUDA_VISIBLE_DEVICES= before the command."
            )
        if problem:
            say(f"Warning: {found}, so this runs on the CPU. {problem}")
        return torch.device("cpu")
    if not under_torchrun():
        return torch.device("cuda", torch.cuda.current_device())
    if local_ranks() > torch.cuda.device_count():
        raise UserError(
            f"torchrun started {local_ranks()} ranks on a node with {counted(torch.cuda.device_count(), 'GPU')}. "
            "Lower --nproc-per-node, or set runtime.device=cpu."
        )
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, settings: Settings) -> dict[str, int]:
        """The arguments that give this rank its part of a step."""
        return {"micro_batch_size": settings.runtime.micro_batch_size or 1, "rank": self.rank, "ranks": self.size}

    def sum(self, values: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Do short work on the first rank. Every rank gets its result, or raises its error."""
        if self.size == 1:
            return work()
        result: Any = None
        try:
            result = work() if self.is_first else None
        except (UserError, OSError) as error:
            result = error
        result = self.gather(result)[0]
        if isinstance(result, Exception):
            raise result
        return result  # type: ignore[no-any-return]


@contextmanager
def join(device: torch.device) -> Iterator[World]:
    """Finish all work of unbounded length first: a rank that waits in a collective gives up after minutes.

    The ranks may join again and again, if all of them do so equally often.
    """
    if ranks() == 1:
        yield World(device)
        return
    with _explain_lost_contact():
        store, rank, size = _rendezvous()
        # torchrun keeps its store over restarts, and the addresses of the dead ranks with it.
        store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}-{next(_joins)}", store)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
        try:
            yield World(device, rank, size)
        except Diverged:  # any other error may be one rank's alone, and the others would never come
            leave(device)
            raise
        leave(device)


@contextmanager
def _explain_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):  # gloo has no class of its own
            raise
        raise TrainingError(
            "The ranks lost contact: one has died, or the network failed. Mend any error that a rank gave, and run "
            f"the same command again. It resumes from the last checkpoint.\ntorch says: {error}"
        ) from error


@cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    store, rank, size = next(dist.rendezvous("env://"))
    return store, rank, size


def leave(device: torch.device) -> None:
    """End the process group. torch's own call for that can hang."""
    # The first rank may still be writing. A collective on tensors would do, but gloo's thread can abort the process
    # if it frees them while Python shuts down.
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    # Freeing a group joins gloo's threads with the GIL held, and they need it to free the last collective's tensors.
    # So a group lives on until they are long idle: to the end of the next one, or of the process.
    _last_group[:] = [dist.group.WORLD]
    dist.destroy_process_group()


@atexit.register
def _free_last_group() -> None:
    if _last_group:
        time.sleep(0.2)
        _last_group.clear()
