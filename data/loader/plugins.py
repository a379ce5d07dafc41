"""Users' files of objectives. Only the command line names one: no stored file can make it run."""

import runpy
from collections.abc import Callable, Iterable
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.io.files import file_digest
from paribus.data.loader.objectives import COMBINABLE, DECLARED, OBJECTIVES, notation
from paribus.data.loader.objectives.plugged import Declaration, Pose, running

_LIKES = [name for name in COMBINABLE if not OBJECTIVES[name].has_prefixes]


def objective(*, like: str) -> Callable[[Pose], Declaration]:
    """Make a function in a `--plugin` file an objective of the same name. docs/objectives.md has an example.

    `like` names the built-in objective whose attention, fine-tuning and export it has.
    """

    def declare(pose: Pose) -> Declaration:
        if not notation.NAME.fullmatch(name := pose.__name__) or name in OBJECTIVES:
            raise DataError(f"Rename the objective {name}: use up to 32 of a-z, 0-9 and _, and no built-in name.")
        if like not in _LIKES:
            raise DataError(f"The objective {name} is like '{like}'. Choose from {', '.join(_LIKES)}.")
        return Declaration(name, like, pose)

    return declare


def load_plugins(paths: Iterable[Path]) -> None:
    for path in paths:
        digest = file_digest(path)[:12]
        with running(str(path)):
            names = runpy.run_path(str(path))
        if not (found := [value for value in names.values() if isinstance(value, Declaration)]):
            raise DataError(f'{path} has no objective. Put @paribus.objective(like="mlm") above its function.')
        for each in found:
            full = f"{each.name}/{each.like}@{digest}"
            if any(notation.plain(other) == each.name for other in DECLARED.keys() - {full}):
                raise DataError(f"{path} and another plug-in both have the objective {each.name}. Rename one.")
            DECLARED[full] = each
