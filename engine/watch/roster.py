"""`plan.json`: what the last command wanted of a study, for those who cannot plan it themselves."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from paribus.engine.core.versioned import read_versioned

PLAN = "plan.json"

UnitKind = Literal["trial", "run", "grid", "pairs"]


class PlannedUnit(BaseModel, frozen=True):
    name: str
    kind: UnitKind
    description: str
    total: int  # steps, runs or pairs
    needs: list[str] = []
    leader: str | None = None  # the run that trains its first steps
    shared: int = 0  # so many
    # A step, a run or a pair takes about as long in all units that are `alike`, once divided by their `weight`.
    alike: str = ""
    weight: float = Field(1, gt=0)


class KeptFile(BaseModel, frozen=True):
    """A copy of a study file, in the study's folder."""

    source: str  # paths in the copy start from where this was
    digest: str | None  # of the copy as it was made; None once the user has run it, and so made it theirs


class Roster(BaseModel, frozen=True):
    format: Literal["paribus-plan"] = "paribus-plan"
    version: int = 1
    title: str
    command: str
    ranks: int
    earlier_commands: list[str]  # the latest first
    file: str  # the name of the study's file in the folder
    copies: dict[str, KeptFile]
    units: list[PlannedUnit]
    uses: list[str]  # what else the study needs in its folder, such as corpora and ensembles
    former: dict[str, str]  # the other units that were planned or found before, each with its description


def read_roster(folder: Path) -> Roster | None:
    return read_versioned(folder / PLAN, Roster) if (folder / PLAN).is_file() else None
