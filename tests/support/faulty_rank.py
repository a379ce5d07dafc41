"""`paribus`, with the fault that the variable FAULT names planted on rank 1."""

import itertools
import os

from paribus.engine.cli import main
from paribus.engine.model import block
from paribus.engine.train import loss_scale
from paribus.engine.train.step import Trainer


def at_third_step(fault):
    step, count = Trainer.step, itertools.count(1)

    def faulty_step(*arguments):
        backward = block.backward
        if next(count) == 3:
            block.backward = lambda grad, *rest: backward(fault(grad), *rest)
        outcome = step(*arguments)
        block.backward = backward
        return outcome

    Trainer.step = faulty_step


if __name__ == "__main__":
    loss_scale.INITIAL = 256.0
    if os.environ["RANK"] == "1" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        at_third_step({"overflow": lambda grad: grad * 1e30, "death": lambda _: os._exit(9)}[os.environ["FAULT"]])
    main()
