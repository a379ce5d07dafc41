"""What a run is: everything that decides its result, and where it was computed."""

import json
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from paribus.data.objectives import Objective
from paribus.engine.config import RuntimeSettings, Settings
from paribus.engine.errors import UserError, first_fault
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.shape import Shape

D = TypeVar("D", bound=BaseModel)


class Launch(BaseModel, frozen=True):
    """One start or resumption."""

    step: int  # the steps that were done before it
    ranks: int
    device: str
    runtime: RuntimeSettings
    versions: dict[str, str]


class Origin(BaseModel, frozen=True):
    """The models that fine-tuning starts from. The lists have an entry for each."""

    objectives: list[Objective]
    sources: list[str]  # as the user named them
    source_hashes: list[str]


class Tuning(Origin, frozen=True):
    head: TaskHead


class Record(BaseModel, frozen=True):
    format: Literal["paribus-run"] = "paribus-run"
    version: int = 1
    settings: Settings  # with no `auto` left
    shape: Shape
    tuning: Tuning | None = None
    corpus_fingerprint: str  # in fine-tuning, of the train and dev examples
    tokenizer_fingerprint: str
    initial_weights_hash: str
    data_order_hash: str
    launches: list[Launch] = []


class NewerFormat(UserError):
    """A file that a later release wrote. It is not damaged, so nothing may fall back from it."""


def read_versioned(path: Path, model: type[D]) -> D:
    """Read a JSON file whose `format` and `version` the model names."""
    name, newest = model.model_fields["format"].default, model.model_fields["version"].default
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
