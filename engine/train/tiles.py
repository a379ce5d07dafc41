"""Choose the tiles of the fused attention by timing them on the card. It imports Triton."""

import math
from collections.abc import Callable
from contextlib import suppress

from filelock import FileLock

from paribus.data.files import cache_folder, json_digest, write_text
from paribus.engine.config import Tiles
from paribus.engine.messages import say
from paribus.engine.train.hardware import device_name, library_versions, seconds
from paribus.kernels.backend import Backend
from paribus.kernels.check import Trial, check_op
from paribus.kernels.triton import tuning


def choose_tiles(ops: Backend, trial: Trial, seq_len: int, given: Tiles | None) -> Tiles:
    """The `given` ones if this card offers them, or else the fastest. Only those that pass the check are taken."""
    names = tuning.candidates(trial)
    default = tuple(own[0] for own in names)

    def is_offered(tiles: Tiles) -> bool:
        return len(tiles) == len(names) and all(name in own for name, own in zip(tiles, names, strict=True))

    if given and not is_offered(given):
        say(f"This card does not offer runtime.tiles={list(given)}, so they are chosen again from {names}.")
        given = None
    if not given and any(own[1:] for own in names):
        versions, work = library_versions(), [trial.hidden, trial.heads, seq_len, trial.attention_dropout > 0]
        key = json_digest([device_name(trial.device), versions.get("triton"), str(trial.dtype), work, names])
        given = _remembered(key, lambda: _time_tiles(ops, trial, seq_len))
    if not given or given == default or not is_offered(given):
        return default
    return default if check_op("attention", tuning.with_tiles(ops, given), trial) else given


def _time_tiles(ops: Backend, trial: Trial, seq_len: int) -> Tiles:
    work, broken = tuning.sample_work(trial, seq_len), set()

    def time(tiles: Tiles) -> float:
        if tiles not in broken:
            with suppress(Exception):  # compilers and drivers raise what they like
                return seconds(lambda: work(tuning.with_tiles(ops, tiles)), trial.device)
        broken.add(tiles)
        return math.inf

    return tuning.fastest(tuning.candidates(trial), time)


def _remembered(key: str, measure: Callable[[], Tiles]) -> Tiles:
    """Timings are noisy and tiles change rounding, so all runs of a user on one kind of card share the first choice."""
    if (cache := cache_folder()) is None:
        return measure()
    path = cache / "tiles" / key[:32]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                write_text(path, " ".join(measure()) + "\n")
            return tuple(path.read_text(errors="replace").split())
    except (OSError, NotImplementedError):  # a home that is read-only, or has no locks
        return measure()
