"""The ways in which a model can be built."""

from typing import Literal

NormPlace = Literal["post", "pre"]
PositionKind = Literal["learned", "rotary"]
Mlp = Literal["gelu", "geglu"]
Pooling = Literal["token", "mean"]
Pooler = Literal["tanh", "dropout_tanh", "gelu_norm"]
