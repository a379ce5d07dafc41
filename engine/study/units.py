"""A study's units of pre-training. Each unit has a folder, named after a digest of all that decides its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from paribus.data.corpus.corpus import Corpus
from paribus.data.io.files import write_text
from paribus.data.loader.objectives.notation import plain
from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import Diverged
from paribus.engine.core.messages import is_first_process, say
from paribus.engine.core.versioned import read_versioned
from paribus.engine.device.world import join, pick_device
from paribus.engine.inference.fp32 import BATCH_TOKENS, fp32_model
from paribus.engine.model.shape import Shape
from paribus.engine.runs.final_loss import blow_up
from paribus.engine.runs.metrics import read_column
from paribus.engine.runs.record import RateSearch
from paribus.engine.runs.run import Run, Status
from paribus.engine.runs.run_log import read_log
from paribus.engine.runs.sources import open_model
from paribus.engine.runs.status_files import STATUS, read_note
from paribus.engine.study.study_folder import Choices
from paribus.engine.train.pretraining import CorpusMaterial, pretrain

_OUTCOME = "trial.json"


class _Outcome(BaseModel, frozen=True):
    format: Literal["paribus-trial"] = "paribus-trial"
    version: int = 1
    validation_loss: float | None  # None if it diverged


@dataclass(frozen=True)
class Sharing:
    """What a model takes from another, and what it keeps for others."""

    leader: "Pretraining | None" = None  # the model that trains its first steps
    steps: int = 0  # so many
    keeps: tuple[int, ...] = ()  # the steps from which other models go on, or that are evaluated


@dataclass(frozen=True, eq=False)
class Pretraining:
    path: Path
    settings: Settings
    shape: Shape
    corpus: Corpus
    data: str = ""  # how that differs from the study's
    needs: tuple["RateTrial", ...] = ()

    def is_done(self) -> bool:
        return read_note(self.path / STATUS) == "finished"

    def has_failed(self) -> bool:
        return read_note(self.path / STATUS) == "failed"

    def blow_up(self) -> str | None:
        settings = Run(self.path).settings() if self.is_done() else None
        return blow_up(read_log(self.path), settings, self.shape.vocabulary) if settings else None

    def run(self, choices: Choices, sharing: Sharing) -> Status:
        milestones = dict.fromkeys([*self.settings.runtime.milestones, *sharing.keeps])
        settings = updated(choices.applied_to(self.settings), {"runtime.milestones": list(milestones)})
        leader = sharing.leader.path if sharing.leader else None
        if not self.needs:
            return pretrain(settings, self.corpus.path, self.path, leader=leader)
        search = self._search()
        scored = [(loss, rate) for loss, rate in zip(search.losses, search.rates, strict=True) if loss is not None]
        if not scored:
            raise Diverged(f"Every trial rate of {plain(settings.objective)} diverged. Give `tune` lower rates.")
        say(f"Of the rates {search.rates}, {min(scored)[1]} gave the lowest validation loss.")
        settings = updated(settings, {"optim.lr": min(scored)[1]})
        return pretrain(settings, self.corpus.path, self.path, search, leader)

    def _search(self) -> RateSearch:
        """A run that has begun keeps its rate, even if the trials would now be judged on another sample."""
        if (record := Run(self.path).record()) and record.rate_search:
            return record.rate_search
        rates, losses = [trial.settings.optim.lr for trial in self.needs], [trial.loss() for trial in self.needs]
        steps, sequences = self.needs[0].settings.train.steps, self.settings.runtime.validation_sequences
        return RateSearch(rates=rates, steps=steps, losses=losses, sequences=sequences)


class RateTrial(Pretraining):
    def is_done(self) -> bool:
        return (self.path / _OUTCOME).is_file()

    def loss(self) -> float | None:
        """On the validation sample that the study has now, which no unit's name tells."""
        loss, then = read_versioned(self.path / _OUTCOME, _Outcome).validation_loss, Run(self.path).settings()
        sequences = self.settings.runtime.validation_sequences
        if loss is None or not then or then.runtime.validation_sequences == sequences:
            return loss
        say(f"Validating {self.path.name} again, on {sequences:,} sequences as the other trials.")
        settings = updated(self.settings, {"runtime.micro_batch_size": max(1, BATCH_TOKENS // then.train.seq_len)})
        source, material = open_model(str(self.path)), CorpusMaterial(self.corpus, settings)
        with join(pick_device(settings.runtime.device)) as world:
            validate = material.validation(fp32_model([source], world.device), settings, world)
            assert validate
            return validate(settings.train.steps)["validation_loss"]

    def run(self, choices: Choices, sharing: Sharing) -> Status:
        diverged = False
        try:
            if super().run(choices, sharing) == "stopped":
                return "stopped"
        except Diverged:
            say(f"The rate {self.settings.optim.lr} diverged, and so loses.")
            diverged = True
        if is_first_process():
            loss = None if diverged else read_column(self.path, "validation_loss")[-1][1]
            write_text(self.path / _OUTCOME, _Outcome(validation_loss=loss).model_dump_json() + "\n")
        return "finished"
