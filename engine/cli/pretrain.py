"""`paribus pretrain`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import exit_if_stopped
from paribus.engine.cli.options import DataOption, PluginOption

_RECIPES = "bert-tiny, bert-base, bert-base-200k, bert-large, roberta-base or modernbert-base"


def pretrain(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help=f"A YAML file, or {_RECIPES}.")],
    data: DataOption,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to make, or the run to resume.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as in objective=r2l optim.lr=2e-4.")
    ] = None,
    plugins: PluginOption = None,
) -> None:
    """Pre-train a model, alone or under torchrun."""
    from paribus.data.loader.plugins import load_plugins
    from paribus.engine.config.recipe import load_settings

    load_plugins(plugins or [])
    settings = load_settings(recipe, overrides or [])

    from paribus.engine.train.pretraining import pretrain

    exit_if_stopped(pretrain(settings, data, out))
