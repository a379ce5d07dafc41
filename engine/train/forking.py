"""A run whose first steps are those of another run can start from that one's checkpoint."""

from pathlib import Path

from paribus.data.loader.objectives import objective_named
from paribus.engine.config.phases import phases_of
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import Settings, defining
from paribus.engine.runs.checkpoint import Checkpoint
from paribus.engine.runs.run import Run
from paribus.engine.runs.version import NUMERICS
from paribus.engine.train.schedule import steps_before_decay, warmup_steps

_BY_STEP = ("objective", "earlier_phases", "mask.", "optim.warmup", "optim.schedule", "optim.cooldown", *LENGTHS)


def family_of(settings: Settings) -> tuple[object, ...]:
    """Runs that differ in this differ from their first step."""
    return tuple(value for key, value in defining(settings).items() if not key.startswith(_BY_STEP))


def shared_steps(own: Settings, other: Settings) -> int:
    """How many first steps a run can take over from another on the same corpus. Its last is always its own."""
    warmups = {warmup_steps(each.optim, each.train.steps) for each in (own, other)}
    if family_of(own) != family_of(other) or len(warmups) > 1:
        return 0
    is_as_long, limits = own.train.steps == other.train.steps, [own.train.steps - 1, other.train.steps]
    if not is_as_long or (own.optim.schedule, own.optim.cooldown) != (other.optim.schedule, other.optim.cooldown):
        limits += [steps_before_decay(each.optim, each.train.steps) for each in (own, other)]
    masks_alike = own.mask == other.mask and (is_as_long or not own.mask.final_rate)
    for mine in phases_of(own):
        for theirs in phases_of(other):
            is_alike = mine.objective == theirs.objective and (masks_alike or not objective_named(mine.objective).masks)
            if not is_alike and (start := max(mine.start, theirs.start)) < min(mine.end, theirs.end):
                limits.append(start)
    return max(min(limits), 0)


def find_fork(settings: Settings, data_fingerprint: str, leader: Path) -> Checkpoint | None:
    """The leader's latest checkpoint that this run would have written too."""
    if not (record := Run(leader).record()) or record.corpus_fingerprint != data_fingerprint:
        return None
    checkpoint = Run(leader).checkpoints.latest_up_to(shared_steps(settings, record.settings))
    is_current = checkpoint and {launch.numerics for launch in checkpoint.manifest.run.launches} == {NUMERICS}
    return checkpoint if is_current else None
