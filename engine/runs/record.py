"""What a run is: everything that decides its result, and where it was computed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from pydantic import BaseModel, ValidationError, field_serializer

from paribus.data.loader.batches import Work
from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.config.phases import phases_of
from paribus.engine.config.settings import RuntimeSettings, Settings
from paribus.engine.core.exceptions import UserError, first_fault
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.flops import finetuning_flops, pretraining_flops
from paribus.engine.model.shape import Shape

D = TypeVar("D", bound=BaseModel)


@dataclass(frozen=True)
class Position(Work):
    """How far a run has come. Data order, masks and dropout all follow from `step`."""

    step: int = 0

    def after(self, work: Work) -> "Position":
        tokens, targets, pairs = self.tokens + work.tokens, self.targets + work.targets, self.pairs + work.pairs
        return Position(self.step + 1, tokens=tokens, targets=targets, pairs=pairs)


class Launch(BaseModel, frozen=True):
    """One start or resumption."""

    step: int  # the steps that were done before it
    ranks: int
    device: str
    runtime: RuntimeSettings
    versions: dict[str, str]
    numerics: int = 1  # of the releases that did not record it


class RateSearch(BaseModel, frozen=True):
    """The trials that chose a pre-training run's `optim.lr`."""

    rates: list[float]
    steps: int
    losses: list[float | None]  # on validation; None where a trial diverged


class History(BaseModel, frozen=True):
    """How some weights came about."""

    run: "Record"
    position: Position

    @property
    def flops(self) -> int:
        return self.run.flops(self.position)

    def lineage(self) -> list["History"]:
        """This training, and all that is known to have gone into the weights before it."""
        earlier = self.run.tuning.histories if self.run.tuning else [self.run.parent]
        return [self, *(each for history in earlier if history for each in history.lineage())]


class Origin(BaseModel, frozen=True):
    """The models that fine-tuning starts from. The lists have an entry for each."""

    objectives: list[ObjectiveName]
    sources: list[str]  # as the user named them
    source_hashes: list[str]
    histories: list[History | None] = []  # None for a model that is not a run or a checkpoint


class Tuning(Origin, frozen=True):
    head: TaskHead


class Record(BaseModel, frozen=True):
    newest: ClassVar[int] = 3  # which only labels on words need

    format: Literal["paribus-run"] = "paribus-run"
    version: int = 2  # 1 had three objectives, no `Coding` in a task's head, and no `parent`
    settings: Settings  # with no `auto` left
    shape: Shape
    tuning: Tuning | None = None
    rate_search: RateSearch | None = None
    parent: History | None = None  # of `init`, if that is a run or a checkpoint
    corpus_fingerprint: str  # in fine-tuning, of the train and dev examples
    text_fingerprint: str | None = None  # of what the corpus was prepared from, whatever its tokenizer
    tokenizer_fingerprint: str
    initial_weights_hash: str
    data_order_hash: str
    launches: list[Launch] = []

    @field_serializer("version")
    def _in_the_oldest_version(self, version: int) -> int:
        return self.newest if self.tuning and self.tuning.head.level == "word" else version

    def flops(self, position: Position) -> int:
        """Of all steps up to there. Attention counts as if each phase's sequences were as long as the others'."""
        if self.tuning:
            return finetuning_flops(self.shape, self.tuning.objectives, position, self.tuning.head)
        return sum(
            pretraining_flops(self.shape, objective, position) * (min(end, position.step) - start) // position.step
            for objective, start, end in phases_of(self.settings)
            if start < position.step
        )


History.model_rebuild()


class NewerFormat(UserError):
    """A file that a later release wrote. It is not damaged, so nothing may fall back from it."""


def read_versioned(path: Path, model: type[D]) -> D:
    """Read a JSON file whose `format` and `version` the model names. Some content may need its `newest` version."""
    name, newest = model.model_fields["format"].default, getattr(model, "newest", model.model_fields["version"].default)
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != name or not isinstance(content.get("version"), int):
        raise UserError(f"{path} is not a {name} file.")
    if content["version"] > newest:
        raise NewerFormat(
            f"{path} has format version {content['version']}; this release reads {newest}. Upgrade paribus."
        )
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {first_fault(error)}.") from error
