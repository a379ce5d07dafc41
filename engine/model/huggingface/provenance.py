"""The `paribus` entry of an exported config.json: what Transformers has no field for, such as a model's direction."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking
from paribus.engine.config.switches import Pooler, Pooling
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.shape import Shape


class UnstatedShape(BaseModel, extra="forbid", allow_inf_nan=False):
    """The fields of a `Shape` that the rest of config.json would give otherwise. None changes what it computes."""

    segments: PositiveInt | None = None
    window: PositiveInt | None = None
    global_every: PositiveInt | None = None
    theta: PositiveFloat | None = None
    local_theta: PositiveFloat | None = None
    separators: int | None = Field(default=None, ge=1, le=2)
    pooling: Pooling | None = None
    pooler: Pooler | None = None


class Provenance(BaseModel):
    version: int = Field(default=1, le=3)  # 2 has `shape`, and 3 a task on words
    objective: ObjectiveName
    seq_len: PositiveInt
    task: TaskHead | None = None
    masking: Masking = BERT_MASKING
    shape: UnstatedShape = UnstatedShape()


def unstated(shape: Shape, stated: Shape) -> dict[str, Any]:
    return {field: value for field, value in asdict(shape).items() if value != getattr(stated, field)}


def provenance_entry(model: Pretrained, stated: Shape) -> dict[str, Any]:
    """In the oldest version that can hold it."""
    origin = Provenance(objective=model.objective, seq_len=model.seq_len, task=model.task, masking=model.masking)
    entry = origin.model_dump(exclude={"shape", "masking"} if model.masking == BERT_MASKING else {"shape"})
    entry |= {"version": 2, "shape": rest} if (rest := unstated(model.shape, stated)) else {}
    return entry | ({"version": 3} if model.task and model.task.level == "word" else {})
