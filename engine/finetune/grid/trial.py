"""One run of a grid, on one device. It has checkpoints while it lasts, and then nothing is kept but its predictions."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from paribus.data.tasks.example_batches import ExampleBatches
from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import Diverged
from paribus.engine.core.messages import say_aloud
from paribus.engine.device.memory import explain_out_of_memory
from paribus.engine.device.world import World
from paribus.engine.finetune.grid.axes import Trial
from paribus.engine.finetune.grid.grid import Facts, Result
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import Start
from paribus.engine.inference.predictions import Stopped, outputs_of, prediction_tokens, predictions_from
from paribus.engine.model.classifier import Classifier, Coding
from paribus.engine.runs.checkpoint import Checkpoints
from paribus.engine.runs.record import Position
from paribus.engine.runs.run import Status
from paribus.engine.train.job import build_trainer, record_of, with_micro_batch
from paribus.engine.train.journal import Journal
from paribus.engine.train.loop import train
from paribus.kernels.contract.backend import Backend


class _Saver(Journal):
    """It leaves out the last step, whose checkpoint is of use only to a run that is stopped while it predicts."""

    def __init__(self, save: Callable[[Position], None], steps: int) -> None:
        self._save, self._steps, self.end = save, steps, Position()

    def checkpoint(self, position: Position) -> None:
        if position.step < self._steps:
            self._save(position)

    def close(self, position: Position, status: Status) -> None:
        self.end = position


@dataclass(frozen=True)
class Runner:
    start: Start
    settings: Settings
    ops: Backend
    world: World
    should_stop: Callable[[], bool]
    codings: Mapping[str, Coding]  # by task

    def run(self, data: Splits, trial: Trial, saved: Checkpoints, leads: Callable[[float], bool]) -> Result | None:
        """Predicts dev, and the other splits too if its score `leads`. None if it was stopped, and saved."""
        started, tokenizer, checkpoint = time.monotonic(), self.start.tokenizer, saved.newest(say_aloud)
        coding = self.codings[data.task.name]
        plan = self.start.plan(updated(self.settings, trial.changes), data.task, data.size, coding)
        plan = with_micro_batch(plan, self.world)
        settings, share = plan.settings, self.world.share(plan.settings)
        reader = tokenizer.finding(coding.markers)
        encoded = partial(data.encoded, tokenizer=reader, seq_len=settings.train.seq_len, pairs=plan.shape.pairs)
        batches = ExampleBatches(encoded("train"), seed=trial.seed, batch_size=trial.batch_size, **share)
        batch_tokens = prediction_tokens(settings, encoded("train"), self.world)
        predictions, dev_score = {}, math.nan

        def predict(split: str) -> NDArray[np.float32]:
            assert isinstance(trainer.module, Classifier)
            outputs = outputs_of(trainer.module, encoded(split), batch_tokens, self.world, self.should_stop)
            return predictions_from(outputs, trainer.module.head).cpu().numpy()

        with explain_out_of_memory(share["micro_batch_size"]):
            trainer = build_trainer(plan, self.ops, self.world, checkpoint)
            record = record_of(plan, data.fingerprint, tokenizer, batches, trainer, checkpoint)

            def save(position: Position) -> None:
                saved.save(trainer.module.state_dict(), trainer.state(), position, record, tokenizer)

            saver = _Saver(save, settings.train.steps)
            position = checkpoint.manifest.position if checkpoint else Position()
            try:
                if train(trainer, batches.__getitem__, settings, position, saver, None, self.should_stop) == "stopped":
                    return None
                predictions["dev"] = predict("dev")
                dev_score = data.dev_score(predictions["dev"])
                if math.isfinite(dev_score) and leads(dev_score):
                    predictions |= {split: predict(split) for split in data.predicted if split != "dev"}
            except Diverged:
                pass  # at a high rate that is a finding and no fault
            except Stopped:
                if position.step < saver.end.step:  # or else it resumed from this very checkpoint
                    save(saver.end)
                return None

        facts = Facts(
            score=dev_score if math.isfinite(dev_score) else None,
            trial=trial,
            fingerprints={split: data.predicted[split] for split in predictions},
            steps=saver.end.step,
            tokens=saver.end.tokens,
            flops=record.flops(saver.end),
            seconds=round(time.monotonic() - started, 3),
            launch=record.launches[-1],
            earlier_launches=record.launches[:-1],
        )
        return Result(facts, predictions)
