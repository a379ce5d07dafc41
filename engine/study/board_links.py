"""`FOLDER/tensorboard`: a link to each run's events, under the user's name for it."""

import re
from contextlib import suppress
from pathlib import Path

from paribus.engine.core.display import one_line
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Pretraining, RateTrial

_NAME_BYTES = 200  # of the 255 that a file's name may have


def link_runs(study: Study, starting: Pretraining | None = None) -> None:
    """A run that has not begun gets no link, since one that leads nowhere trips tools that copy the folder."""
    wanted: dict[Path, Path] = {}
    for unit, name in _names(study).items():
        if unit is starting or (unit.path / "tensorboard").is_dir():
            wanted[study.folder.tensorboard / name] = Path("..", "units", unit.path.name, "tensorboard")
    with suppress(OSError), study.folder.lock():  # some file systems have no links, and a study needs none
        study.folder.tensorboard.mkdir(exist_ok=True)
        for link in filter(Path.is_symlink, study.folder.tensorboard.iterdir()):
            if link.readlink().match("../units/*/tensorboard") and link.readlink() != wanted.get(link):
                link.unlink()
        for link, target in wanted.items():
            with suppress(FileExistsError):
                link.symlink_to(target)


def _names(study: Study) -> dict[Pretraining, str]:
    """Each is one part of a path, not hidden, and distinct even where a file system ignores case."""
    names: dict[Pretraining, str] = {}
    for unit in (unit for unit in study.units if isinstance(unit, Pretraining)):
        name = one_line("trial of " * isinstance(unit, RateTrial) + study.name(unit))
        names[unit] = re.sub(r"^\.|[/\\]|^$", "_", name).encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
    folded = [name.casefold() for name in names.values()]
    return {x: name + f" {x.path.name[-10:]}" * (folded.count(name.casefold()) > 1) for x, name in names.items()}
