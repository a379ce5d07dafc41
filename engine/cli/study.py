"""`paribus study`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import exit_if_stopped
from paribus.engine.cli.options import PluginOption


def study(
    name: Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or demo, mini, paper, scaling.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to make, or the study to go on with.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as in train.steps=1000 finetune.seed=1,2."),
    ] = None,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="CORPUS", help="A corpus, or text to prepare. Repeat it for more text.")
    ] = None,
    glue: Annotated[Path | None, typer.Option(metavar="GLUE", help="The folder of the tasks' folders.")] = None,
    tasks: Annotated[str | None, typer.Option(metavar="A,B", help="Tasks in place of the study's, or none.")] = None,
    pairs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE|FOLDER", help="Minimal pairs in place of the study's. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the units and their cost, and train none.")] = False,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME|TFLOPS", help="With --dry-run and --mfu, price it for this GPU: v100.")
    ] = None,
    mfu: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of that GPU's peak to assume, as in 0.4.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="UNIT", help="A unit, a pattern such as 'glue-*', or report. Repeatable."),
    ] = None,
    leaderboard: Annotated[Path | None, typer.Option(metavar="CSV", help="Test scores to add to the report.")] = None,
    plugins: PluginOption = None,
) -> None:
    """Pre-train, fine-tune, ensemble, audit and report a whole comparison, alone or under torchrun."""
    from paribus.data.loader.plugins import load_plugins
    from paribus.engine.study.study_file import read_study

    file = read_study(name)
    load_plugins(plugins or [])

    from paribus.engine.report.assemble import reporter
    from paribus.engine.study.design import design_of
    from paribus.engine.study.pricing import stated_gpu
    from paribus.engine.study.running import Options, run_study

    names = [task.strip() for task in tasks.split(",")] if tasks is not None else []
    priced = stated_gpu(gpu, mfu, dry_run)
    options = Options(data or [], glue, names, only or [], dry_run, pairs or [], plugins or [], leaderboard, priced)
    design = design_of(file, overrides or [])
    exit_if_stopped(run_study(design, out, options, reporter(design, leaderboard)))
