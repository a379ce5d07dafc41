"""What a run is: everything that decides its result, and where it was computed."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import BaseModel, field_serializer

from paribus.data.loader.batches import Work
from paribus.data.loader.objectives import ObjectiveName
from paribus.engine.config.phases import phases_of
from paribus.engine.config.settings import RuntimeSettings, Settings
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.flops import finetuning_flops, pretraining_flops
from paribus.engine.model.shape import Shape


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
    sequences: int | None = None  # the `runtime.validation_sequences` of those; earlier releases did not record it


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
