from dataclasses import dataclass, replace

from paribus.data.tasks.example_batches import PairFormat
from paribus.engine.config.switches import Mlp, NormPlace, Pooler, Pooling, PositionKind


@dataclass(frozen=True)
class Shape:
    """All that defines a model apart from its weights. The settings of the same names describe the fields.

    The defaults are BERT-Base, and stored shapes that lack a field rely on that.
    """

    vocabulary: int
    layers: int = 12
    hidden: int = 768
    heads: int = 12
    intermediate: int = 3072
    positions: int = 512
    segments: int = 2
    eps: float = 1e-12
    norm: NormPlace = "post"
    position: PositionKind = "learned"
    mlp: Mlp = "gelu"
    bias: bool = True
    window: int | None = None
    global_every: int = 3
    theta: float = 10_000.0
    local_theta: float = 10_000.0
    separators: int = 1
    pooling: Pooling = "token"
    pooler: Pooler = "tanh"

    @property
    def projected(self) -> int:
        """The width of the MLP's first GEMM."""
        return self.intermediate * (2 if self.mlp == "geglu" else 1)

    @property
    def pairs(self) -> PairFormat:
        return PairFormat(self.separators, self.segments > 1)

    def window_of(self, layer: int) -> int | None:
        return self.window if layer % self.global_every else None

    def differences(self, other: "Shape") -> str:
        pairs = {name: (value, getattr(other, name)) for name, value in vars(self).items()}
        return ", ".join(f"{name} {one} and {two}".lower() for name, (one, two) in pairs.items() if one != two)

    def of_generator(self) -> "Shape":
        """ELECTRA's has a quarter of the heads, rounded up to a power of two. That gives the paper's three widths."""
        heads = 1 << ((self.heads - 1) // 4).bit_length()
        intermediate = -(-self.intermediate * heads // self.heads)
        return replace(self, heads=heads, hidden=self.hidden // self.heads * heads, intermediate=intermediate)
