"""The audit of a study: what `compare` would say of its finished models and systems."""

from collections.abc import Iterator
from itertools import combinations

from paribus.engine.audit.factors import of_grids, of_history
from paribus.engine.audit.verdicts import Audit, audit
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import flatten, keys_where, unused
from paribus.engine.finetune.grid.axes import KEYS as AXES
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.report.standings import Results
from paribus.engine.runs.record import History
from paribus.engine.study.design import Design, SystemDesign
from paribus.engine.study.units import Pretraining

_THINGS = {f"pretrain.{key}": "model size" for key in keys_where(lambda role: role.is_size)} | {
    f"pretrain.{key}": "train.steps" for key in LENGTHS
}
_THINGS |= dict.fromkeys(["pretrain.seed", "finetune.model.combine"], "")  # these come with ensembles and `joint`


def audits(results: Results, histories: dict[Pretraining, History]) -> dict[str, Audit]:
    """By stage. A stage with fewer than two finished runs has none."""
    study = results.study
    finished = [model for model in study.models if model in histories and model.is_done()]
    models = {study.label(model): of_history(histories[model]) for model in finished}
    systems = {}
    for outcome in results.outcomes:
        if study.tasks and len(outcome.grids) == len(study.tasks):
            parts = [[Grid(unit.path) for unit in part] for part in zip(*outcome.system.grids.values(), strict=True)]
            factors = {name: value for name, value in of_grids(parts).items() if name.startswith("finetune.")}
            systems[str(outcome.row)] = factors
    stages = {"Pre-training": models, "Fine-tuning": systems}
    vary = [*study.design.varied, "finetune.models", "finetune.model.combine"]  # what `joint` and `ensemble` declare
    return {stage: audit(runs, vary) for stage, runs in stages.items() if len(runs) > 1}


def idle_factors(design: Design) -> dict[str, str]:
    """The settings that a study varies and none of its models uses, each with a setting that makes it so."""
    idle = [unused(model.settings) for row in design.rows for part in row.parts for model in part.models]
    keys = [key.removeprefix("pretrain.") for key in design.varied]
    return {key: idle[0][key] for key in keys if all(key in each for each in idle)}


def entangled(design: Design) -> Iterator[tuple[SystemDesign, SystemDesign, list[str]]]:
    """The systems of a table that were declared to differ in several things, so that no gap has one cause."""
    for first, second in combinations(design.rows, 2):
        models = [model for row in (first, second) for part in row.parts for model in part.models]
        if first.condition == second.condition and all(model.settings.train.steps for model in models):
            idle = {f"pretrain.{key}" for model in models for key in unused(model.settings)}
            keys = [key for key in design.varied if key not in idle and _values(first, key) != _values(second, key)]
            things = dict.fromkeys(_THINGS.get(key, key.removeprefix("pretrain.")) for key in keys)
            if len(named := list(filter(None, things))) > 1:
                yield first, second, named


def _values(row: SystemDesign, name: str) -> set[object]:
    stage, _, key = name.partition(".")
    if stage == "pretrain":
        return {flatten(model.settings)[key] for part in row.parts for model in part.models}
    return {getattr(part.axes, AXES[key]) if key in AXES else flatten(part.settings)[key] for part in row.parts}
