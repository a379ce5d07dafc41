"""Pre-train one Transformer under masked, left-to-right and right-to-left objectives, all else equal.

The public Python interface is `load` and the `Model` that it returns. Every other module is internal.
"""

from __future__ import annotations

from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from paribus.engine.inference.load import Model

__all__ = ["__version__", "load"]
__version__ = version("paribus")


def load(model: str | PathLike[str], *, device: str = "auto") -> Model:
    """Open a run, a checkpoint, a Hugging Face BERT folder or a Hub name, on `auto`, `cpu` or `cuda`."""
    from paribus.engine.inference.load import (
        load_model,
    )  # torch takes seconds to import, and `prepare` needs none of it

    return load_model(str(model), device)
