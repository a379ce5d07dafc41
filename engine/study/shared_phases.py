"""Which of a study's models begin alike, so that one of them can train those steps for the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from paribus.engine.config.settings import Settings
from paribus.engine.runs.run import Run
from paribus.engine.study.units import Pretraining, Sharing
from paribus.engine.train.forking import family_of, shared_steps
from paribus.engine.train.schedule import steps_before_decay


class SharingPlan(dict[Pretraining, Sharing]):
    """Each model follows the earlier one with which it shares most."""

    def __init__(
        self, models: Sequence[Pretraining], with_steps: Callable[[Pretraining], Settings], is_strict: bool
    ) -> None:
        """Models with different rate trials may well choose one rate. A plan that `is_strict` does not count on it."""
        families: dict[object, list[Pretraining]] = defaultdict(list)
        for model in models:
            own = with_steps(model)
            family = families[family_of(own), model.corpus.fingerprint, model.needs if is_strict else ()]
            earlier = [other for other in family if _may_share(own) or _may_share(other.settings)]
            shared = {other: shared_steps(own, with_steps(other)) for other in earlier}
            if steps := max(shared.values(), default=0):
                leader = max(shared, key=shared.__getitem__)
                self[model] = Sharing(leader, steps)
                self._keep(leader, steps)
            if own.optim.schedule == "wsd":  # for a longer run, which the study may gain later
                self._keep(model, steps_before_decay(own.optim, own.train.steps))
            family.append(model)

    def __missing__(self, model: Pretraining) -> Sharing:
        return Sharing()

    def keeper_of(self, model: Pretraining, step: int) -> tuple[Pretraining, Path]:
        """The model that trains this step of another, and the run that has or will have its checkpoint."""
        chain = [model]
        while (leader := self[chain[-1]].leader) and step <= self[chain[-1]].steps:
            chain.append(leader)
        if _has_missed((keeper := chain[-1]).path, step):  # the study had other lengths when that was trained
            if other := _run_with(keeper.path, step):
                return keeper, other
            if unstarted := [each for each in chain if not _has_missed(each.path, step)]:
                keeper = unstarted[-1]
                self[keeper] = Sharing(keeps=self[keeper].keeps)  # it goes the whole way itself
        self._keep(keeper, step)
        return keeper, keeper.path

    def _keep(self, model: Pretraining, step: int) -> None:
        if step:
            self[model] = replace(self[model], keeps=(*self[model].keeps, step))


def _has_missed(run: Path, step: int) -> bool:
    checkpoints = Run(run).checkpoints
    return checkpoints.reach(step + 1) and not checkpoints.path_of(step).exists()


def _run_with(own: Path, step: int) -> Path | None:
    """Another unit that came the same way as far as that step, and saved it."""
    record, name = Run(own).record(), Run(own).checkpoints.path_of(step).relative_to(own)
    for run in sorted(path for path in own.parent.glob("pretrain-*") if (path / name).exists()):
        if record and (other := Run(run).record()) and other.corpus_fingerprint == record.corpus_fingerprint:
            is_alike = other.initial_weights_hash == record.initial_weights_hash
            if is_alike and shared_steps(record.settings, other.settings) >= step:
                return run
    return None


def _may_share(settings: Settings) -> bool:
    """Other runs have at most their warm-up in common, which is not worth a wait."""
    return bool(settings.earlier_phases) or settings.optim.schedule in ("wsd", "constant")
