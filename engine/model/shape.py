from dataclasses import dataclass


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
