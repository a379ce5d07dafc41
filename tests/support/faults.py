"""`paribus` in a real process, with a fault planted: `KIND:WHEN`, or `KIND:WHEN@RANK`.

Under torchrun, run this module with the variable FAULT. `forked` is the same without the seconds that imports take.
"""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist

from paribus.data.io.errors import DataError
from paribus.data.loader.batches import TrainingBatches
from paribus.data.prepare.writer import CorpusWriter
from paribus.engine.cli import main
from paribus.engine.finetune.grid.trial import Runner
from paribus.engine.model import block
from paribus.engine.model.sublayers import held
from paribus.engine.train import loop, loss_scale, reducer
from paribus.engine.train.step import Trainer
from tests.support.runs import free_port

KILLED = -signal.SIGKILL
_IMPORTED_LATE = ["torch.fx.experimental.symbolic_shapes"]  # by autograd: a second for each process in fp16


def _at_step(number, fault):
    step, count = Trainer.step, itertools.count(1)

    def faulty_step(*arguments):
        backward = block.backward
        if next(count) == number:
            block.backward = lambda grad, *rest: backward(fault(grad), *rest)
        outcome = step(*arguments)
        block.backward = backward
        return outcome

    Trainer.step = faulty_step


def _signal(number):
    return lambda grad: os.kill(os.getpid(), number) or grad


def _for_ever(factor):
    def fault(grad):
        forward = block.forward
        block.forward = lambda x, *rest: forward(held(x.value * factor), *rest)
        return grad * factor

    return fault


def _no_room(limit):
    """Files cannot grow beyond it, which the kernel enforces as it does a full disk."""
    return lambda grad: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)) or grad


def _kill_at_write(number):
    """Just before the process's nth change to a file or a folder."""
    count, changes = itertools.count(1), ("os.rename", "os.remove", "os.rmdir", "os.chmod")

    def hook(event, arguments):
        is_change = event in changes or (event == "open" and arguments[2] & os.O_WRONLY)
        if is_change and next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def _slow_loader(tenths):
    build = TrainingBatches.__getitem__
    TrainingBatches.__getitem__ = lambda *arguments: time.sleep(tenths / 10) or build(*arguments)


def _touch_corpus(number):
    """As that step's batch is read."""
    build = TrainingBatches.__getitem__

    def touched(batches, step):
        if step + 1 >= number:
            raise DataError("The shard changed.")
        return build(batches, step)

    TrainingBatches.__getitem__ = touched


def _outlast_collectives(seconds):
    """Collectives give up after `seconds`. Preparing and grid runs, which one rank does alone, take longer."""

    def slowly(work):
        return lambda *arguments: time.sleep(seconds + 1) or work(*arguments)

    dist.init_process_group = partial(dist.init_process_group, timeout=timedelta(seconds=seconds))
    CorpusWriter.run, Runner.run = slowly(CorpusWriter.run), slowly(Runner.run)


FAULTS = {
    "kill": partial(_at_step, fault=_signal(signal.SIGKILL)),
    "sigterm": partial(_at_step, fault=_signal(signal.SIGTERM)),
    "ctrl-c": partial(_at_step, fault=_signal(signal.SIGINT)),
    "overflow": partial(_at_step, fault=lambda grad: grad * 1e30),
    "endless-overflow": partial(_at_step, fault=_for_ever(1e30)),
    "nan": partial(_at_step, fault=_for_ever(torch.nan)),
    "slow-loader": _slow_loader,
    "touch-corpus": _touch_corpus,
    "disk-full-for-checkpoints": partial(_at_step, fault=_no_room(50_000)),
    "disk-full": partial(_at_step, fault=_no_room(0)),
    "kill-at-write": _kill_at_write,
    "slow": _outlast_collectives,
}


def _main(fault):
    loss_scale.INITIAL, loss_scale.GROWTH_INTERVAL = 256.0, 2
    loop.RUNS_AHEAD["cpu"], reducer.BUCKET = True, 1  # as on a GPU, and as for a large model
    fault, _, rank = fault.partition("@")
    if fault and rank in ("", os.environ.get("RANK")) and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
        sys.dont_write_bytecode = True  # it would count as a write, and a limit on size would leave it cut short
        kind, when = fault.split(":")
        FAULTS[kind](int(when))
    main()


@dataclass(frozen=True)
class Ended:
    status: int
    output: str


def _child(arguments, fault, variables, pipe):
    os.environ.update(variables)
    torch.set_num_threads(1)
    tempfile.gettempdir()  # it writes a file the first time
    for stream in (1, 2):
        os.dup2(pipe.fileno(), stream)
    sys.argv = ["paribus", *arguments]
    _main(fault)


def fork(*arguments, fault="", **variables):
    """Start a process, and return a function that waits for its end."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *_IMPORTED_LATE])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=([str(each) for each in arguments], fault, variables, writer))
    process.start()
    writer.close()

    def wait():
        output = b""
        with reader:
            while reader.poll(300) and (part := os.read(reader.fileno(), 1 << 16)):
                output += part
        process.join(30)
        process.kill()
        return Ended(process.exitcode, output.decode())

    return wait


def forked(*arguments, fault="", status=0):
    ended = fork(*arguments, fault=fault)()
    assert status is None or ended.status == status, ended.output
    return ended


def forked_ranks(ranks, *arguments, fault="", on_last=(), **variables):
    """With the variables that torchrun would set, and more arguments `on_last`. Returns each rank's end."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)} | variables
    waits = [
        fork(*arguments, *(on_last * (rank == ranks - 1)), fault=fault, RANK=str(rank), LOCAL_RANK=str(rank), **shared)
        for rank in range(ranks)
    ]
    return [wait() for wait in waits]


def finished_ranks(ranks, *arguments, fault=""):
    for ended in forked_ranks(ranks, *arguments, fault=fault):
        assert ended.status == 0, ended.output


def kill_until_done(*arguments, stride):
    """Kill it at a later write each time, until one start gets through. Returns the number of kills."""
    kills = 0
    while (ended := forked(*arguments, fault=f"kill-at-write:{1 + stride * kills}", status=None)).status == KILLED:
        kills += 1
    assert ended.status == 0, ended.output
    return kills


if __name__ == "__main__":
    _main(os.environ["FAULT"])
