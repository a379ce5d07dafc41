from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Shape:
    """All that defines a BERT apart from its weights."""

    vocabulary: int
    layers: int = 12
    hidden: int = 768
    heads: int = 12
    intermediate: int = 3072
    positions: int = 512
    segments: int = 2
    eps: float = 1e-12

    def of_generator(self) -> "Shape":
        """ELECTRA's has a quarter of the heads, rounded up to a power of two. That gives the paper's three widths."""
        heads = 1 << ((self.heads - 1) // 4).bit_length()
        intermediate = -(-self.intermediate * heads // self.heads)
        return replace(self, heads=heads, hidden=self.hidden // self.heads * heads, intermediate=intermediate)
