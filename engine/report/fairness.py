"""The audit of a study: what `compare` would say of its finished models and systems."""

from collections.abc import Iterator
from itertools import combinations

from paribus.engine.audit.factors import of_grids, of_history
from paribus.engine.audit.verdicts import Audit, audit
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import flatten, keys_where, unused
from paribus.engine.finetune.grid.axes import KEYS as AXES
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.report.replicates import Results
from paribus.engine.study.design import Design, SystemDesign

_THINGS = {f"pretrain.{key}": "model size" for key in keys_where(lambda role: role.is_size)} | {
    f"pretrain.{key}": "train.steps" for key in LENGTHS
}
_THINGS |= dict.fromkeys(["pretrain.seed", "finetune.model.combine"], "")  # these come with ensembles and `joint`


def audits(results: Results) -> dict[str, Audit]:
    """By stage. A stage with fewer than two finished runs has none. References are left out."""
    study, histories = results.study, results.ledger.histories
    finished = [model for model in study.models if model in histories and model.is_done()]
    models = {study.label(model): of_history(histories[model]) for model in finished}
    systems = {}
    for outcome in results.outcomes:
        if study.tasks and len(outcome.grids) == len(study.tasks) and not outcome.row.has_reference:
            parts = [[Grid(unit.path) for unit in part] for part in zip(*outcome.system.grids.values(), strict=True)]
            factors = {name: value for name, value in of_grids(parts).items() if name.startswith("finetune.")}
            systems[str(outcome.row)] = factors
    stages = {"Pre-training": models, "Fine-tuning": systems}
    vary = [*study.design.varied, "finetune.models", "finetune.model.combine"]  # what `joint` and `ensemble` declare
    vary += ["finetune.tokenizer"] * ("pretrain.tokenizer" in vary)
    return {stage: audit(runs, vary) for stage, runs in stages.items() if len(runs) > 1}


def idle_factors(design: Design) -> dict[str, str]:
    """The settings that a study varies and none of its models uses, each with a setting that makes it so."""
    idle = [unused(model.settings) for row in design.rows for model in row.models]
    keys = [key.removeprefix("pretrain.") for key in design.varied]
    return {key: idle[0][key] for key in keys if idle and all(key in each for each in idle)}


def entangled(design: Design) -> Iterator[tuple[SystemDesign, SystemDesign, list[str]]]:
    """The systems of a table that were declared to differ in several things, so that no gap has one cause."""
    for first, second in combinations([row for row in design.rows if not row.has_reference], 2):
        models = [*first.models, *second.models]
        if first.condition == second.condition and all(model.settings.train.steps for model in models):
            idle = {f"pretrain.{key}" for model in models for key in unused(model.settings)}
            keys = [key for key in design.varied if key not in idle and _values(first, key) != _values(second, key)]
            things = dict.fromkeys(_THINGS.get(key, key.removeprefix("pretrain.")) for key in keys)
            if len(named := list(filter(None, things))) > 1:
                yield first, second, named


def _values(row: SystemDesign, name: str) -> set[object]:
    stage, _, key = name.partition(".")
    if key in ("corpus", "tokenizer"):
        return {tuple(x for x in model.data.options if (x[0] == "inputs") == (key == "corpus")) for model in row.models}
    if stage == "pretrain":
        return {flatten(model.settings)[key] for model in row.models}
    return {getattr(part.axes, AXES[key]) if key in AXES else flatten(part.settings)[key] for part in row.parts}
