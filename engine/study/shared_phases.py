"""Which of a study's models begin alike, so that one of them can train those steps for the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from paribus.engine.config.settings import Settings
from paribus.engine.study.units import Pretraining, Sharing
from paribus.engine.train.forking import family_of, shared_steps


def plan_sharing(
    models: Sequence[Pretraining], with_steps: Callable[[Pretraining], Settings]
) -> dict[Pretraining, Sharing]:
    """Each model follows the earlier one with which it shares most."""
    sharing: dict[Pretraining, Sharing] = {}
    families: dict[object, list[Pretraining]] = defaultdict(list)
    for model in models:
        family = families[family_of(model.settings)]
        earlier = [other for other in family if _may_share(model.settings) or _may_share(other.settings)]
        shared = {other: shared_steps(with_steps(model), with_steps(other)) for other in earlier}
        if steps := max(shared.values(), default=0):
            leader = max(shared, key=shared.__getitem__)
            own = sharing.get(leader, Sharing())
            sharing[leader] = replace(own, followed_at=(*own.followed_at, steps))
            sharing[model] = Sharing(leader.path, steps)
        family.append(model)
    return sharing


def _may_share(settings: Settings) -> bool:
    """Other runs have at most their warm-up in common, which is not worth a wait."""
    return bool(settings.earlier_phases) or settings.optim.schedule in ("wsd", "constant")
