"""The report's section on pre-training: loss curves, last losses and the trials of learning rates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paribus.data.io.plurals import counted
from paribus.data.loader.objectives.notation import plain
from paribus.engine.config.settings import unused
from paribus.engine.core.display import Table
from paribus.engine.report.cost import parameters_of
from paribus.engine.report.document import Block, Paragraph, Strong
from paribus.engine.report.figures import Line, Palette, Points, lines_figure
from paribus.engine.report.phrases import MISSING, amount
from paribus.engine.report.replicates import Results, grouped
from paribus.engine.runs.metrics import read_column
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining

_POINTS = 200  # of a curve
_WINDOW = 0.05  # of a run, over which its loss is averaged


class Losses(NamedTuple):
    training: list[tuple[int, float]]
    validation: list[tuple[int, float]]


def losses_of(study: Study) -> dict[Pretraining, Losses]:
    found = {model: read_column(model.path, "loss") for model in study.models}
    return {model: Losses(own, read_column(model.path, "validation_loss")) for model, own in found.items() if own}


def kinds_of_loss(study: Study) -> dict[Pretraining, str]:
    """Losses compare only where they have one kind: the same objective, masks in validation, corpus and tokenizer."""
    kinds: dict[Pretraining, str] = {}
    for objective, models in grouped(study.models, lambda each: ", then ".join(each.settings.objectives)).items():
        masks = {each: each.settings.mask.in_validation for each in models}
        is_masked = "mask.rate" not in unused(models[0].settings)
        parts = {
            each: [f"{x.rate:.0%}", x.unit, "/".join(f"{y:g}" for y in x.split)] * is_masked
            for each, x in masks.items()
        }
        parts = {each: [*own, each.data] for each, own in parts.items()}
        differing = [at for at, column in enumerate(zip(*parts.values(), strict=True)) if len(set(column)) > 1]
        kinds |= {
            x: ", ".join(filter(None, [plain(objective), *(own[at] for at in differing)])) for x, own in parts.items()
        }
    return kinds


def pretraining_section(results: Results, losses: dict[Pretraining, Losses], colours: Palette) -> Iterator[Block]:
    if not losses:
        return
    study, kinds, panels = results.study, kinds_of_loss(results.study), dict[str, list[Line]]()
    scales = [*study.design.seeds, *study.design.sizes, *study.design.lengths]
    for model, (training, validation) in losses.items():
        row = study.owners[model].row
        line = Line(row.without(scales).system, row.without(scales).condition, "", smoothed(training), validation)
        panels.setdefault(kinds[model], []).append(line._replace(series=row.at(study.design.sizes)))
    yield Paragraph("Pre-training", "heading")
    caption = (
        f"Lines are training loss, averaged over up to {_WINDOW:.0%} of a run. Dots are validation loss. The "
        "objectives are different tasks, and r2l can tell how many tokens remain. Compare within a panel only."
    )
    yield lines_figure("losses", caption, ("step", "loss, nats a target"), panels, colours)
    yield last_losses(results, losses)
    yield from _trials(results)


def smoothed(curve: Points) -> Points:
    """A centred mean. Its window narrows towards the start, where the loss falls fast."""
    steps, values = np.array(curve).T
    place, sums = np.arange(len(values)), np.concatenate([[0], values.cumsum()])
    half = np.minimum(max(2, round(_WINDOW / 2 * len(values))), place // 4)
    low, high = place - half, np.minimum(place + half + 1, len(values))
    shown = np.unique(np.linspace(0, len(values) - 1, _POINTS).round().astype(int))
    return list(zip(steps[shown].tolist(), ((sums[high] - sums[low]) / (high - low))[shown].tolist(), strict=True))


def last_losses(results: Results, losses: dict[Pretraining, Losses]) -> Table:
    header = ["Model", "Kind of loss", "Parameters", "Step", "Learning rate", "Training loss", "Validation loss"]
    study, table = results.study, Table(header, caption="The last losses. Only those of one kind compare.", left=(0, 1))
    for kind, models in grouped(losses, kinds_of_loss(study).__getitem__).items():
        for model in models:
            history, own = results.ledger.histories.get(model), losses[model]
            rate = f"{history.run.settings.optim.lr:g}" if history else MISSING
            last = (f"{curve[-1][1]:.4f}" if curve else MISSING for curve in own)
            size = amount(parameters_of(model.shape))
            table.add_row(study.name(model), kind, size, f"{own.training[-1][0]:,}", rate, *last)
    return table


def _trials(results: Results) -> Iterator[Table]:
    study, rows = results.study, []
    for model in study.models:
        if (history := results.ledger.histories.get(model)) and (search := history.run.rate_search):
            losses = ["diverged" if loss is None else f"{loss:.4f}" for loss in search.losses]
            chosen = search.rates.index(history.run.settings.optim.lr)
            rows.append([study.name(model), *losses[:chosen], Strong(losses[chosen]), *losses[chosen + 1 :]])
    if rows and (tune := study.design.file.tune):
        header = ["Model", *(f"{rate:g}" for rate in sorted(set(tune.rates)))]
        steps = counted(tune.steps, "trial step")
        yield Table(header, rows, f"Validation loss after {steps} at each rate. Bold: the rate that the model took.")
