"""The settings of a run. The defaults are BERT-Base as the paper trains it."""

import math
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Precision = Literal["fp32", "fp16", "bf16"]
Attention = Literal["fused", "sdpa"]
Blas = Literal["cublas", "cublaslt", "torch"]
Tiles = tuple[str, ...]  # a name for each of the three attention kernels


def _whole(value: Any) -> Any:
    """Let `1e6` be a count."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value) else value


def _seconds(value: Any) -> Any:
    """Seconds from `90`, `30m`, `4h`, `2d` or `HH:MM:SS`."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+):(\d\d):(\d\d)", value):
        return 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
    if match := re.fullmatch(r"(\d+\.?\d*(?:[eE][-+]?\d+)?) ?([smhd]?)", value):
        return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
    raise ValueError("should be seconds, or a time such as 30m, 4h or 01:30:00")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or ()


Count = Annotated[int, Field(ge=1, lt=2**53), BeforeValidator(_whole)]
Steps = Annotated[int, Field(ge=0, lt=2**53), BeforeValidator(_whole)]
Extent = Annotated[int, Field(ge=1, le=2**16)]  # what the dropout generator can count
Rate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Section):
    layers: Extent = 12
    hidden: Extent = 768
    heads: Extent = 12
    intermediate: Count | None = None  # four times `hidden`
    positions: Extent = 512
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    combine: Literal["mixture", "concatenation"] | None = None  # for fine-tuning two models together

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "ModelSettings":
        if self.hidden % self.heads:
            raise ValueError(f"model.hidden={self.hidden} is not a multiple of model.heads={self.heads}")
        return self


class TrainSettings(Section):
    steps: Steps = 1_000_000  # 0 saves the initial weights
    epochs: Annotated[float, Field(gt=0, le=1e5)] | None = None  # decides `steps` when it is set
    batch_size: Annotated[Count, Field(le=2**20)] = 256
    seq_len: Annotated[int, Field(ge=3, le=2**16)] = 512
    precision: Precision | Literal["auto"] = "auto"
    attention: Attention | Literal["auto"] = "auto"
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    max_rows: Count | None = None

    def rows_of(self, available: int) -> int:
        """How many of the training sequences or examples the run uses."""
        return min(math.ceil(round(self.share * available, 6)), self.max_rows or available)


class OptimSettings(Section):
    name: Literal["adamw", "lamb"] = "adamw"
    lr: NonNegative = 1e-4
    warmup: NonNegative = 10_000
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: Positive = 1e-6
    weight_decay: NonNegative = 0.01
    clip: NonNegative = 1.0  # 0 turns clipping off

    @model_validator(mode="after")
    def _warmup_is_steps_or_share(self) -> "OptimSettings":
        if self.warmup > 1 and self.warmup % 1:
            raise ValueError(f"optim.warmup={self.warmup} is neither whole steps nor a fraction below 1")
        return self


class RuntimeSettings(Section):
    """These change results by rounding at most, so a run may resume with other values."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    backend: Literal["auto", "triton", "cpu", "reference"] = "auto"
    optimizer: Literal["auto", "apex", "torch"] = "auto"
    micro_batch_size: Count | None = None  # the largest that fits
    tiles: Annotated[Tiles, Field(min_length=3, max_length=3)] | None = None  # the fastest on the GPU
    blas: Blas | None = None  # likewise
    graphs: bool | Literal["auto"] = "auto"
    allreduce_16bit: bool = False
    log_every: Count = 10
    validate_every: Steps = 5000  # 0 means only at the end
    validation_sequences: Count = 1024
    checkpoint_every: Steps = 5000  # likewise
    keep_checkpoints: Count = 3
    milestones: Annotated[tuple[Count, ...], BeforeValidator(_listed)] = ()  # steps whose checkpoints stay
    profile: tuple[Count, Count] | None = None  # the first and last step to profile
    time_limit: Annotated[Positive | None, BeforeValidator(_seconds)] = None

    @model_validator(mode="after")
    def _profile_runs_forward(self) -> "RuntimeSettings":
        if self.profile and self.profile[0] > self.profile[1]:
            raise ValueError("runtime.profile should give its first step before its last")
        return self


class Settings(Section):
    objective: Literal["mlm", "l2r", "r2l"] = "mlm"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    init: str | None = None
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    optim: OptimSettings = OptimSettings()
    runtime: RuntimeSettings = RuntimeSettings()


SHAPE_KEYS = tuple(f"model.{name}" for name in ("layers", "hidden", "heads", "intermediate", "positions"))
INHERITED_KEYS = ("objective", "init", *SHAPE_KEYS)  # in fine-tuning, the pre-trained model decides these

S = TypeVar("S", bound=Section)


def flatten(section: Section, prefix: str = "") -> dict[str, Any]:
    """The values by dotted key."""
    values: dict[str, Any] = {}
    for name, value in section:
        values |= flatten(value, f"{prefix}{name}.") if isinstance(value, Section) else {prefix + name: value}
    return values


def defining(settings: Settings) -> dict[str, Any]:
    """The values that say what a run computes. `runtime` says only where and how."""
    return {key: value for key, value in flatten(settings).items() if not key.startswith("runtime.")}


def updated(section: S, values: dict[str, Any]) -> S:
    """A validated copy with the values of some dotted keys replaced."""
    nested = section.model_dump()
    for key, value in values.items():
        *parents, name = key.split(".")
        node = nested
        for parent in parents:
            node = node[parent]
        node[name] = value
    return type(section).model_validate(nested)
