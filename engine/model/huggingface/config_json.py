"""Each family's config.json, read and written: the fields that decide what a model computes.

The defaults are those of Transformers.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from paribus.engine.config.settings import Rate
from paribus.engine.model.huggingface.names import SHAPE_FIELDS
from paribus.engine.model.huggingface.provenance import Provenance
from paribus.engine.model.shape import Shape

Layers = Annotated[int, Field(ge=1, le=1024)]
Width = Annotated[int, Field(ge=1, le=2**16)]
Positions = Annotated[int, Field(ge=3, le=2**16)]
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


class ConfigFacts(NamedTuple):
    """What a config.json states."""

    shape: Shape
    dropout: float = 0.0
    attention_dropout: float = 0.0
    is_causal: bool = False
    pad: int = 0


class FamilyConfig(BaseModel, allow_inf_nan=False):
    auto_map: dict[str, Any] | None = None
    paribus: Provenance | None = None

    @staticmethod
    def skipped_positions(pad: int) -> int:
        """The rows of their table before that of a text's first token."""
        return 0

    @classmethod
    @abstractmethod
    def stating(cls, facts: ConfigFacts) -> dict[str, Any]: ...

    @abstractmethod
    def facts(self) -> ConfigFacts:
        """Only for a config with no `difference`."""

    @abstractmethod
    def difference(self) -> str | None:
        """How the model differs from any that we compute."""


def _other_activation(config: FamilyConfig, *keys: str) -> str | None:
    others = [key for key in keys if getattr(config, key) not in ("gelu", "gelu_python")]
    return f"its {others[0]} is '{getattr(config, others[0])}', not the erf 'gelu'" if others else None


def _uneven_heads(heads: int, width: int) -> str | None:
    return f"{heads} heads do not divide its width of {width}" if width % heads else None


class BertJson(FamilyConfig):
    vocab_size: PositiveInt = 30522
    num_hidden_layers: Layers = 12
    hidden_size: Width = 768
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    max_position_embeddings: Positions = 512
    type_vocab_size: PositiveInt = 2
    layer_norm_eps: PositiveFloat = 1e-12
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1
    hidden_act: str = "gelu"
    position_embedding_type: str | None = "absolute"
    is_decoder: bool = False
    add_cross_attention: bool = False

    @classmethod
    def stating(cls, facts: ConfigFacts) -> dict[str, Any]:
        shape = replace(facts.shape, positions=facts.shape.positions + cls.skipped_positions(facts.pad))
        return {
            **{theirs: getattr(shape, ours) for ours, theirs in SHAPE_FIELDS.items()},
            "hidden_act": "gelu",
            "hidden_dropout_prob": facts.dropout,
            "attention_probs_dropout_prob": facts.attention_dropout,
            "is_decoder": facts.is_causal,
            "tie_word_embeddings": True,
            "pad_token_id": facts.pad,
        }

    def facts(self) -> ConfigFacts:
        shape = Shape(**{ours: getattr(self, theirs) for ours, theirs in SHAPE_FIELDS.items()})
        return ConfigFacts(shape, self.hidden_dropout_prob, self.attention_probs_dropout_prob, self.is_decoder)

    def difference(self) -> str | None:
        if self.position_embedding_type not in (None, "absolute"):
            return f"its position_embedding_type is '{self.position_embedding_type}', not 'absolute'"
        if self.add_cross_attention:
            return "it has cross-attention"
        return _other_activation(self, "hidden_act") or _uneven_heads(self.num_attention_heads, self.hidden_size)


class RobertaJson(BertJson):
    vocab_size: PositiveInt = 50265
    pad_token_id: int = Field(default=1, ge=0)

    @staticmethod
    def skipped_positions(pad: int) -> int:
        return pad + 1

    def facts(self) -> ConfigFacts:
        facts, positions = super().facts(), self.max_position_embeddings - self.skipped_positions(self.pad_token_id)
        shape = replace(facts.shape, positions=positions, separators=2, pooler="dropout_tanh")
        return facts._replace(shape=shape, pad=self.pad_token_id)

    def difference(self) -> str | None:
        if self.facts().shape.positions < 3:
            return f"its positions start after its pad_token_id of {self.pad_token_id}, which leaves none for a text"
        return super().difference()


class _Rope(BaseModel, extra="allow", allow_inf_nan=False):
    rope_type: str = "default"
    rope_theta: PositiveFloat | None = None

    @property
    def is_plain(self) -> bool:
        return self.rope_type == "default" and (self.model_extra or {}) in ({}, {"type": "default"})


class ModernJson(FamilyConfig):
    """Transformers 5 has `layer_types` and `rope_parameters`, which win over the keys of Transformers 4."""

    causal: ClassVar[bool] = False
    own_token: ClassVar[int] = 0  # what their window counts beyond the positions on one side

    vocab_size: PositiveInt = 50368
    num_hidden_layers: Layers = 22
    hidden_size: Width = 768
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 1152
    max_position_embeddings: Positions = 8192
    norm_eps: PositiveFloat = 1e-5
    hidden_activation: str = "gelu"
    classifier_activation: str = "gelu"
    classifier_pooling: Literal["cls", "mean"] = "cls"
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    decoder_bias: bool = True
    embedding_dropout: Rate = 0.0
    mlp_dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    is_causal: bool | None = None
    local_attention: int | None = 128
    global_attn_every_n_layers: PositiveInt = 3
    layer_types: list[str] | None = None
    global_rope_theta: PositiveFloat = 160_000.0
    local_rope_theta: PositiveFloat | None = 10_000.0
    rope_scaling: _Rope | None = None
    rope_parameters: dict[Literal["full_attention", "sliding_attention"], _Rope | None] | None = None

    @classmethod
    def stating(cls, facts: ConfigFacts) -> dict[str, Any]:
        shape, thetas = facts.shape, {_GLOBAL: facts.shape.theta, _LOCAL: facts.shape.local_theta}
        every = shape.global_every if shape.window else 1
        return {
            **{theirs: getattr(shape, ours) for ours, theirs in SHAPE_FIELDS.items() if theirs in cls.model_fields},
            "norm_eps": shape.eps,
            "hidden_activation": "gelu",
            "classifier_activation": "gelu",
            "classifier_pooling": "mean" if shape.pooling == "mean" and not cls.causal else "cls",
            **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], shape.bias),
            "decoder_bias": True,
            **dict.fromkeys(["embedding_dropout", "mlp_dropout", "classifier_dropout"], facts.dropout),
            "attention_dropout": facts.attention_dropout,
            "local_attention": 2 * ((shape.window or shape.positions) + cls.own_token),
            "global_attn_every_n_layers": every,
            "layer_types": _layer_types(shape.layers, every),
            "global_rope_theta": shape.theta,
            "local_rope_theta": shape.local_theta,
            "rope_parameters": {kind: {"rope_type": "default", "rope_theta": each} for kind, each in thetas.items()},
            "tie_word_embeddings": True,
            "pad_token_id": facts.pad,
        }

    def facts(self) -> ConfigFacts:
        sizes = {ours: getattr(self, theirs) for ours, theirs in SHAPE_FIELDS.items() if hasattr(self, theirs)}
        given = {kind: rope.rope_theta for kind, rope in (self.rope_parameters or {}).items() if rope}
        shape = Shape(
            **sizes,
            segments=0,
            eps=self.norm_eps,
            norm="pre",
            position="rotary",
            mlp="geglu",
            bias=self.norm_bias,
            theta=given.get("full_attention") or self.global_rope_theta,
            local_theta=given.get("sliding_attention") or self.local_rope_theta or self.global_rope_theta,
            pooling="mean" if self.classifier_pooling == "mean" and not self.causal else "token",
            pooler="gelu_norm",
        )
        if _LOCAL in self._types:
            shape = replace(shape, window=self._window, global_every=self._periods[0])
        return ConfigFacts(shape, max(self.embedding_dropout, self.mlp_dropout), self.attention_dropout, self.causal)

    def difference(self) -> str | None:
        flags = {key: getattr(self, key) for key in self._bias_keys}
        if len(set(flags.values())) > 1:
            return f"it has {', '.join(key for key in flags if flags[key])}, and no bias in its other layers"
        if not self.decoder_bias:
            return "its decoder has no bias (decoder_bias)"
        if self.is_causal not in (None, self.causal):
            return f"its is_causal is {str(self.is_causal).lower()}"
        if not all(rope.is_plain for rope in (self.rope_scaling, *(self.rope_parameters or {}).values()) if rope):
            return "its rotary positions are scaled (rope_scaling or rope_parameters)"
        if not self._periods:
            return "its layer_types are not a global layer and then every n-th, with local ones between"
        if _LOCAL in self._types and self._window < 1:
            return "its window (local_attention) leaves a token no neighbour"
        if self.hidden_size / self.num_attention_heads % 2 == 1:
            return "its heads have an odd number of features, and rotary positions turn pairs"
        activation = _other_activation(self, "hidden_activation", "classifier_activation")
        return activation or _uneven_heads(self.num_attention_heads, self.hidden_size)

    @property
    def _bias_keys(self) -> list[str]:
        return ["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"]

    @property
    def _window(self) -> int:
        return (self.local_attention or 0) // 2 - self.own_token

    @property
    def _types(self) -> list[str]:
        return self.layer_types or _layer_types(self.num_hidden_layers, self.global_attn_every_n_layers)

    @property
    def _periods(self) -> list[int]:
        """Each `global_every` that gives its layers."""
        layers = self.num_hidden_layers
        tried = [self.global_attn_every_n_layers, *range(1, layers + 1)]
        return [every for every in tried if _layer_types(layers, every) == self._types]


class ModernDecoderJson(ModernJson):
    causal: ClassVar[bool] = True
    own_token: ClassVar[int] = 1

    sliding_window: int | None = None  # half of `local_attention`, which Transformers 4 does not save

    @property
    def _window(self) -> int:
        return super()._window if self.sliding_window is None else self.sliding_window - self.own_token

    @property
    def _bias_keys(self) -> list[str]:
        """A task's last layer needs `classifier_bias`, so our fine-tuned exports always have it."""
        is_ours = self.paribus and self.paribus.task
        return [key for key in super()._bias_keys if not (is_ours and key == "classifier_bias")]


def _layer_types(layers: int, global_every: int) -> list[str]:
    return [_LOCAL if layer % global_every else _GLOBAL for layer in range(layers)]
