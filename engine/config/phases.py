"""Which objective each step of a run has."""

import math
from typing import NamedTuple

from paribus.data.io.plurals import counted
from paribus.data.loader.objectives import ObjectiveName, notation
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError


class Phase(NamedTuple):
    objective: ObjectiveName
    start: int  # steps that are done before it
    end: int


def steps_in(length: float, steps: int) -> int:
    """A length below 1 is a share of all `steps`."""
    return math.ceil(round(length * steps, 6)) if length < 1 else int(length)


def phases_of(settings: Settings) -> list[Phase]:
    phases, done, steps = [], 0, settings.train.steps
    for objective, length in settings.earlier if steps else ():
        phases.append(Phase(objective, done, done := done + steps_in(length, steps)))
    return [*phases, Phase(settings.objective, done, steps)]


def objective_of_step(settings: Settings, number: int) -> ObjectiveName:
    """Steps are numbered from 1."""
    return next((phase.objective for phase in phases_of(settings) if number <= phase.end), settings.objective)


def check_phases(settings: Settings, advice: str = "Shorten them.") -> None:
    if 0 < (last := phases_of(settings)[-1]).end <= last.start:
        raise UserError(
            f"earlier_phases take {counted(last.start, 'step')} of {last.end:,}, which leaves none for "
            f"objective={notation.plain(last.objective)}. {advice}"
        )
