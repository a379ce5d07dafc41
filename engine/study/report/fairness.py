"""The audit of a study: what `compare` would say of its finished models and systems."""

from paribus.engine.glue.grid import Grid
from paribus.engine.study.audit import Audit, audit
from paribus.engine.study.factors import of_grids, of_history
from paribus.engine.study.report.results import Results
from paribus.engine.study.units import Pretraining
from paribus.engine.train.record import History


def audits(results: Results, histories: dict[Pretraining, History]) -> dict[str, Audit]:
    """By stage. A stage with fewer than two finished runs has none."""
    study = results.study
    finished = [model for model in study.models if model in histories and model.is_done()]
    models = {study.label(model): of_history(histories[model]) for model in finished}
    systems = {}
    for outcome in results.outcomes:
        if len(outcome.grids) == len(study.tasks):
            parts = [[Grid(unit.path) for unit in part] for part in zip(*outcome.system.grids.values(), strict=True)]
            factors = {name: value for name, value in of_grids(parts).items() if name.startswith("finetune.")}
            systems[str(outcome.row)] = factors
    stages = {"Pre-training": models, "Fine-tuning": systems}
    vary = [*study.design.varied, "finetune.models", "finetune.model.combine"]  # what `joint` and `ensemble` declare
    return {stage: audit(runs, vary) for stage, runs in stages.items() if len(runs) > 1}
