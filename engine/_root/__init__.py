"""Pre-train one Transformer under masked, left-to-right and right-to-left objectives, all else equal.

The public Python interface is `attention`, `objective`, `load` and the `Model` that it returns. All else is internal.
"""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from paribus.data.loader.plugins import objective
    from paribus.engine.functional.attention import attention
    from paribus.engine.inference.load import Model

__all__ = ["__version__", "attention", "load", "objective"]
__version__ = version("paribus")


# All import when they are first used: torch takes seconds, and `prepare` needs none of it.
def __getattr__(name: str) -> object:
    homes = {"attention": "paribus.engine.functional.attention", "objective": "paribus.data.loader.plugins"}
    if name not in homes:
        raise AttributeError(f"module 'paribus' has no attribute {name!r}")
    return getattr(import_module(homes[name]), name)


def load(model: str | PathLike[str], *, device: str = "auto") -> Model:
    """Open a run, a checkpoint, a Hugging Face folder or a Hub name, on `auto`, `cpu` or `cuda`."""
    from paribus.engine.inference.load import load_model

    return load_model(str(model), device)
