from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    """A GPU, and the model whose training step is compiled for it."""

    arch: int
    precision: str
    hidden: int = 768
    heads: int = 12
    vocabulary: int = 30522
    dropout: float = 0.1
