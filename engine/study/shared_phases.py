"""Which of a study's models begin alike, so that one of them can train those steps for the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from paribus.engine.config.settings import Settings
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

    def keeper_of(self, model: Pretraining, step: int) -> Pretraining:
        """The model that trains this step of another, and from now on keeps its checkpoint."""
        while (leader := self[model].leader) and step <= self[model].steps:
            model = leader
        self._keep(model, step)
        return model

    def _keep(self, model: Pretraining, step: int) -> None:
        if step:
            self[model] = replace(self[model], keeps=(*self[model].keeps, step))


def _may_share(settings: Settings) -> bool:
    """Other runs have at most their warm-up in common, which is not worth a wait."""
    return bool(settings.earlier_phases) or settings.optim.schedule in ("wsd", "constant")
