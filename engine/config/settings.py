"""The settings of a run. The defaults are BERT-Base as the paper trains it.

A field is the one description of its setting: its type, its role, its default and its help. The audit, the names of a
study's units, the checks between ranks and docs/settings.md follow from it.

The default of a new setting must do what earlier releases did, and no default may change. That is because a record that
lacks a setting is read with its default, and a unit's name leaves out the settings that have theirs.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from paribus.data.io.yaml_file import listed
from paribus.data.loader.objectives import ObjectiveName, combined, notation, objective_named
from paribus.data.loader.objectives.masking import Masking, MaskUnit
from paribus.engine.config.roles import BATCHES, LENGTHS, WORK, Role
from paribus.engine.config.switches import Mlp, NormPlace, Pooler, Pooling, PositionKind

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


def _phases(value: Any) -> str | None:
    if value is None:
        return None
    phases = combined(value)
    if any(length > 1 and length % 1 for _, length in phases):
        raise ValueError("should give each phase whole steps, or a share below 1")
    if sum(length for _, length in phases if length < 1) >= 1:
        raise ValueError("should leave a share of the steps for `objective`, which comes last")
    return notation.mapping(phases)


def choices(kind: Any) -> list[Any]:
    """The values that a type lists."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [True, False] if kind is bool else [choice for part in get_args(kind) for choice in choices(part)]


MAX_COUNT = 2**53  # floats count exactly up to here

Count = Annotated[int, Field(ge=1, lt=MAX_COUNT), BeforeValidator(_whole)]
Steps = Annotated[int, Field(ge=0, lt=MAX_COUNT), BeforeValidator(_whole)]
Extent = Annotated[int, Field(ge=1, le=2**16)]  # what the dropout generator can count
Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
StepList = Annotated[tuple[Count, ...], BeforeValidator(lambda value: listed(value or ()))]

_SHAPE = Role(moves=("initial_weights", "flops"), is_shape=True, inherited=True)
_SIZE = replace(_SHAPE, is_size=True)
_WEIGHTS = Role(moves=("initial_weights",), is_shape=True, inherited=True)
_AREA = Role(moves=("flops",), is_shape=True, inherited=True)
_FORMULA = Role(is_shape=True, inherited=True)
_EPOCH = Role(moves=BATCHES, sizes_epoch=True)
_SUBSET = Role(moves=("task", *BATCHES), sizes_epoch=True)
_LENGTH = Role(moves=(*LENGTHS, *WORK))
_MASKING = Role(moves=("flops",), inherited=True)
_OBJECTIVE = Role(moves=("flops", "plugin"), inherited=True, takes_mapping=True)
_CHOSEN = Role(both_stages=True, kept=True)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _choice_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[info.field_name or ""].annotation
        return value.lower() if isinstance(value, str) and value.lower() in choices(kind) else value


class ModelSettings(Section):
    layers: Annotated[Extent, _SIZE] = 12
    """Transformer blocks."""
    hidden: Annotated[Extent, _SIZE] = 768
    """Width of the hidden states. The vocabulary's size is no setting: it is the corpus's."""
    heads: Annotated[Extent, _SIZE] = 12
    """Attention heads. They must divide `model.hidden`."""
    intermediate: Annotated[Count | None, _SIZE] = None
    """Width of the feed-forward layer. Without it, 4 × `model.hidden`."""
    positions: Annotated[Extent, _SIZE] = 512
    """The longest sequence that the model takes."""
    norm: Annotated[NormPlace, _FORMULA] = "post"
    """Whether LayerNorm comes after each residual sum, or [before each branch](architectures.md#the-switches)."""
    position: Annotated[PositionKind, _WEIGHTS] = "learned"
    """A table that is added to the words, or rotary positions (RoPE) in attention."""
    mlp: Annotated[Mlp, _SHAPE] = "gelu"
    """`geglu` projects to twice `model.intermediate`, and multiplies the GELU of one half by the other."""
    bias: Annotated[bool, _WEIGHTS] = True
    """Whether dense layers and norms have biases. The layers that give logits always do."""
    window: Annotated[Extent | None, _AREA] = None
    """How many positions a local layer sees on each side. Without it, all layers are global."""
    global_every: Annotated[Extent, _AREA] = 3
    """With `model.window`, the first layer and every n-th after it are global, and the others local."""
    theta: Annotated[Positive, _FORMULA] = 10_000.0
    """The base of the rotary angles in global layers."""
    local_theta: Annotated[Positive, _FORMULA] = 10_000.0
    """The same in local layers."""
    eps: Annotated[Positive | None, _FORMULA] = None
    """Added to the variance in LayerNorm. Without it, 1e-12."""
    segments: Annotated[Annotated[int, Field(ge=0, le=2**16)] | None, _WEIGHTS] = None
    """Segment (token type) embeddings. With 0 or 1, the texts of a pair are told apart by separators alone. Without
    it, 2."""
    separators: Annotated[int, Field(ge=1, le=2), _FORMULA] = 1
    """How many `[SEP]` stand between the texts of a pair."""
    pooling: Annotated[Pooling, _FORMULA] = "token"
    """What fine-tuning reads: the one token that has seen the whole text, or the mean over all tokens."""
    pooler: Annotated[Pooler, _FORMULA] = "tanh"
    """[The layer](architectures.md#fine-tuning) between that and a task's logits."""
    dropout: Rate = 0.1
    """Dropout on hidden states."""
    attention_dropout: Rate = 0.1
    """Dropout on attention probabilities."""
    combine: Literal["mixture", "concatenation"] | None = None
    """Only for [fine-tuning two models](finetuning.md#two-models). Without it, they are a `mixture`."""

    @field_validator("eps", "segments")
    @classmethod
    def _berts_value_has_one_spelling(cls, value: float | None, info: ValidationInfo) -> float | None:
        """Or writing it out would name another unit, and stop a run from resuming."""
        return None if value == {"eps": 1e-12, "segments": 2}[info.field_name or ""] else value

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "ModelSettings":
        if self.hidden % self.heads:
            raise ValueError(f"model.hidden={self.hidden} is not a multiple of model.heads={self.heads}")
        if self.position == "rotary" and (size := self.hidden // self.heads) % 2:
            raise ValueError(f"model.position=rotary turns pairs of features, and a head has {size}. Make that even")
        return self


class MaskSettings(Section):
    rate: Annotated[Share, _MASKING] = 0.15
    """The share of tokens that a [masked objective](objectives.md#masking) hides and predicts."""
    final_rate: Annotated[Share | None, _MASKING] = None
    """With it, the rate moves in a line from `mask.rate` at the first step to this at the last."""
    validation_rate: Annotated[Share | None, Role(inherited=True)] = None
    """The rate in validation and `evaluate`. Without it, that of the last step."""
    unit: Annotated[MaskUnit, _MASKING] = "token"
    """What is hidden together."""
    split: Annotated[
        tuple[NonNegative, NonNegative, NonNegative], Role(inherited=True, list_of="three shares, as in [0.8,0.1,0.1]")
    ] = (0.8, 0.1, 0.1)
    """How many of the hidden tokens become `[MASK]`, become a random token, and stay."""

    @model_validator(mode="after")
    def _split_hides_something(self) -> "MaskSettings":
        if not math.isclose(sum(self.split), 1, abs_tol=1e-6):
            raise ValueError(f"the shares of mask.split should add up to 1, and not to {sum(self.split):g}")
        if not any(self.split[:2]):
            raise ValueError("mask.split keeps every hidden token, so the model would see all its answers")
        return self

    def after(self, progress: float) -> Masking:
        """`progress` is 0 at the first step, and 1 at the last."""
        return Masking(self.rate + progress * ((self.final_rate or self.rate) - self.rate), self.unit, self.split)

    @property
    def in_validation(self) -> Masking:
        return Masking(self.validation_rate or self.final_rate or self.rate, self.unit, self.split)


class TrainSettings(Section):
    steps: Annotated[Steps, _LENGTH] = 1_000_000
    """Updates of the weights. 0 saves the initial weights, as a baseline without pre-training."""
    epochs: Annotated[Annotated[float, Field(gt=0, le=1e5)] | None, _LENGTH] = None
    """Sets the steps, rounded up. An override of any of the four lengths replaces the recipe's choice."""
    tokens: Annotated[Count | None, _LENGTH] = None
    """Sets the steps of pre-training, so that it [reads about this many tokens](training.md#length-and-schedule)."""
    flops: Annotated[Positive | None, _LENGTH] = None
    """Sets the steps of pre-training, so that it costs about this many FLOPs."""
    batch_size: Annotated[Count, Field(le=2**20), _EPOCH] = 256
    """Sequences in a step, over all ranks."""
    seq_len: Annotated[int, Field(ge=3, le=2**16), _EPOCH] = 512
    """The longest sequence, with `[CLS]` and `[SEP]`."""
    precision: Annotated[Precision | Literal["auto"], _CHOSEN] = "auto"
    """`auto` is bf16 from compute capability 8.0 and on CPUs with bf16 instructions. It is fp16 on 7.x, and otherwise
    fp32."""
    attention: Annotated[Attention | Literal["auto"], _CHOSEN] = "auto"
    """`auto` leaves it to [the check at start-up](gpus.md#the-check-at-start-up)."""
    share: Annotated[Share, _SUBSET] = 1.0
    """Train on this share of the sequences or examples. The subset is drawn from all over the data, and ignores `seed`.
    A smaller one lies within every larger one."""
    max_rows: Annotated[Count | None, _SUBSET] = None
    """Train on at most this many sequences or examples, drawn as for `train.share`."""

    def rows_of(self, available: int) -> int:
        """How many of the training sequences or examples the run uses."""
        return min(math.ceil(round(self.share * available, 6)), self.max_rows or available)


class OptimSettings(Section):
    name: Literal["adamw", "lamb"] = "adamw"
    """The update rule."""
    lr: NonNegative = 1e-4
    """The peak learning rate. The rate rises to it in a line, from 0 at the first step."""
    warmup: NonNegative = 10_000
    """Steps until the peak, or a share of all steps if below 1."""
    schedule: Literal["linear", "cosine", "constant", "wsd"] = "linear"
    """[What the rate does](training.md#length-and-schedule) after the peak."""
    cooldown: Positive = 0.1
    """Under `wsd`, the last steps, in which the rate falls. Below 1, a share of all steps."""
    betas: Annotated[tuple[Rate, Rate], Role(list_of="two numbers from 0 to below 1, as in [0.9,0.999]")] = (0.9, 0.999)
    """Decay rates of the two moments, which have bias correction."""
    eps: Positive = 1e-6
    """Added to the root of the second moment."""
    weight_decay: NonNegative = 0.01
    """Decoupled. Not on biases and norms."""
    clip: NonNegative = 1.0
    """Limit on the global gradient norm. 0 turns it off."""

    @model_validator(mode="after")
    def _phases_are_steps_or_shares(self) -> "OptimSettings":
        for name, length in [("warmup", self.warmup), ("cooldown", self.cooldown)]:
            if length > 1 and length % 1:
                raise ValueError(f"optim.{name}={length} is neither whole steps nor a fraction below 1")
        return self


class RuntimeSettings(Section):
    """All the settings that do not decide results. Each launch records its own, so a run may resume with others."""

    device: Annotated[Literal["auto", "cpu", "cuda"], Role("rounding", both_stages=True)] = "auto"
    """`auto` is a GPU if there is one."""
    backend: Annotated[Literal["auto", "triton", "cpu", "reference"], Role("rounding", both_stages=True)] = "auto"
    """`auto` is Triton on a GPU. On a CPU it is C++, or the reference for fp16. A backend that is named and unavailable
    is an error."""
    optimizer: Annotated[Literal["auto", "apex", "torch"], Role("rounding", ranks="alike", both_stages=True)] = "auto"
    """`torch` is the backend's own fused update. `auto` is [apex](gpus.md#apex) on a GPU where it is built."""
    micro_batch_size: Annotated[Count | None, Role("rounding")] = None
    """The most sequences in one forward pass. A rank with more accumulates gradients. Without it,
    [what fits](gpus.md#memory)."""
    tiles: Annotated[
        Annotated[Tiles, Field(min_length=3, max_length=3)] | None,
        Role("rounding", ranks="first", kept=True, list_of="three names, as in [64x64w4s1,64x32w4s1,64x32w4s1]"),
    ] = None
    """One for each of attention's GPU kernels. On a V100 a name may be [`cuda`](volta.md). Without them,
    [the fastest](gpus.md#choices-that-the-gpu-makes)."""
    blas: Annotated[Blas | None, Role("rounding", ranks="first", both_stages=True, kept=True)] = None
    """For 16-bit GEMMs on a GPU. Without it, [the faster](gpus.md#choices-that-the-gpu-makes)."""
    graphs: Annotated[bool | Literal["auto"], Role("rounding", both_stages=True)] = "auto"
    """Whether a run on one GPU replays [CUDA graphs](gpus.md#cuda-graphs)."""
    allreduce_16bit: Annotated[bool, Role("rounding", ranks="alike")] = False
    """Sum gradients over ranks in fp16 for an fp16 run, and otherwise in bf16."""
    log_every: Annotated[Count, Role("nothing")] = 10
    """Steps between lines of `metrics.jsonl`. The last step is always logged."""
    validate_every: Annotated[Steps, Role("nothing", ranks="alike")] = 5000
    """Steps between validations. 0 validates only at the end."""
    validation_sequences: Annotated[Count, Role("nothing", ranks="alike")] = 1024
    """Size of the fixed validation sample."""
    checkpoint_every: Annotated[Steps, Role("nothing", ranks="first")] = 5000
    """Steps between checkpoints. 0 saves only at the end or on a stop."""
    keep_checkpoints: Annotated[Count, Role("nothing")] = 3
    """Older ones are deleted."""
    milestones: Annotated[StepList, Role("nothing", ranks="first", list_of="steps, as in [100000,200000]")] = ()
    """Validate and save at these, and keep those checkpoints for good."""
    profile: Annotated[
        tuple[Count, Count] | None, Role("nothing", ranks="first", list_of="a first and a last step, as in [100,104]")
    ] = None
    """Writes `RUN/profile/table.txt` and `trace.json`, and marks NVTX ranges."""
    time_limit: Annotated[Positive | None, BeforeValidator(_seconds), Role("nothing")] = None
    """Stop and save after this long: seconds, `30m`, `4h` or `01:30:00`."""

    @model_validator(mode="after")
    def _profile_runs_forward(self) -> "RuntimeSettings":
        if self.profile and self.profile[0] > self.profile[1]:
            raise ValueError("runtime.profile should give its first step before its last")
        return self


class Settings(Section):
    objective: Annotated[ObjectiveName, _OBJECTIVE] = "mlm"
    """[What the model sees and predicts](objectives.md): `mlm`, `l2r`, `r2l`, `mntp`, `prefix`, `diffusion`, `electra`,
    the name of a plug-in's objective, or a mixture such as `{mntp: 15, l2r: 1}`."""
    earlier_phases: Annotated[str | None, BeforeValidator(_phases), _OBJECTIVE] = None
    """[Objectives that come first](objectives.md#phases), each with its steps, or its share of all steps if below 1:
    `{l2r: 0.25}`."""
    seed: Annotated[int, Field(ge=0, lt=2**63), Role(moves=("initial_weights", *BATCHES))] = 0
    """Decides initial weights, data order, masks and dropout."""
    init: Annotated[str | None, Role(moves=("initial_weights", "flops"), inherited=True)] = None
    """A [model](models.md) that gives the starting weights. Its shape replaces the recipe's."""
    model: ModelSettings = ModelSettings()
    mask: MaskSettings = MaskSettings()
    train: TrainSettings = TrainSettings()
    optim: OptimSettings = OptimSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def earlier(self) -> list[tuple[ObjectiveName, float]]:
        return notation.pairs(self.earlier_phases) if self.earlier_phases else []

    @property
    def objectives(self) -> list[ObjectiveName]:
        """Of all phases."""
        return [*(name for name, _ in self.earlier), self.objective]

    @model_validator(mode="after")
    def _phases_train_one_model(self) -> "Settings":
        if self.earlier_phases and objective_named(self.objective).detects:
            raise ValueError(f"objective={self.objective} trains another model than earlier_phases do. Use init")
        return self


def _fields(section: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(_fields(Settings))  # by dotted key
ROLES = {key: Role.among(field.metadata) for key, field in FIELDS.items()}


def keys_where(test: Callable[[Role], bool]) -> tuple[str, ...]:
    return tuple(key for key, role in ROLES.items() if test(role))


SHAPE_KEYS = keys_where(lambda role: role.is_shape)

S = TypeVar("S", bound=Section)


def flatten(settings: Settings) -> dict[str, Any]:
    """The values by dotted key."""
    return {key: attrgetter(key)(settings) for key in FIELDS}


def defining(settings: Settings) -> dict[str, Any]:
    """The values that say what a run computes. The others say only where and how."""
    return {key: value for key, value in flatten(settings).items() if ROLES[key].changes == "results"}


def unused(settings: Settings) -> dict[str, str]:
    """The keys that have no effect, each with the setting that makes it so."""
    idle = {} if settings.optim.schedule == "wsd" else {"optim.cooldown": f"optim.schedule={settings.optim.schedule}"}
    if settings.model.window is None:
        idle |= dict.fromkeys(["model.global_every", "model.local_theta"], "model.window=none")
    if settings.model.position != "rotary":
        idle |= dict.fromkeys(["model.theta", "model.local_theta"], f"model.position={settings.model.position}")
    cause = f"objective={notation.plain(settings.objective)}"
    if not any(objective_named(name).masks for name in settings.objectives):
        idle |= {key: cause for key in FIELDS if key.startswith("mask.")}
    if objective_named(settings.objective).detects:
        idle["mask.split"] = cause
    return idle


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
