"""Choose attention's tiles and the library for GEMMs by timing them on the GPU. It imports Triton."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from filelock import FileLock

from paribus.data.io.files import cache_folder, json_digest, write_text
from paribus.engine.config.settings import Tiles
from paribus.engine.core.messages import say, say_aloud
from paribus.engine.device.hardware import device_name, kernel_seconds, library_versions
from paribus.kernels.check.oracle import CheckCase, check_op, failure_of
from paribus.kernels.contract.backend import Backend
from paribus.kernels.triton import tuning
from paribus.kernels.triton.cublas import WAYS, use_blas
from paribus.kernels.triton.tuning import Choice


def choose_tiles(ops: Backend, trial: CheckCase, seq_len: int, given: Tiles | None) -> Tiles:
    """The `given` ones if this GPU offers them, or else the fastest. Only those that pass the check are taken."""
    names = tuning.candidates(trial)
    default = tuple(own[0] for own in names)
    if given and not _is_among(given, names):
        say(f"This GPU does not offer runtime.tiles={list(given)}, so they are chosen again from {names}.")
        given = None
    if not given and any(own[1:] for own in names):
        given = _fastest("attention", names, partial(tuning.with_tiles, ops), tuning.sample_attention, trial, seq_len)
    if not given or given == default:
        return default
    if fault := check_op("attention", tuning.with_tiles(ops, given), trial):
        say_aloud(f"Attention takes its default tiles, because with {list(given)} it {fault}.")
    return default if fault else given


def choose_blas(ops: Backend, trial: CheckCase, seq_len: int, given: str | None) -> str:
    """The `given` one, or else the faster. If that fails the check, the first after it that passes."""
    if not given:
        (given,) = _fastest("linear", [list(WAYS)], lambda c: use_blas(ops, *c), tuning.sample_gemms, trial, seq_len)
    for name in dict.fromkeys([given, "cublas"] if given in WAYS else []):
        if not (fault := check_op("linear", use_blas(ops, name), trial)):
            return name
        say_aloud(f"GEMMs do without runtime.blas={name}, which {fault}.")
    return "torch"


def _fastest(
    op: str,
    names: Sequence[Sequence[str]],
    ops_for: Callable[[Choice], Backend],
    sample: Callable[[CheckCase, int], Callable[[Backend], None]],
    trial: CheckCase,
    seq_len: int,
) -> Choice:
    def measure() -> Choice:
        work, failures = sample(trial, seq_len), dict[Choice, str | None]()

        def time(choice: Choice) -> float:
            run = partial(work, ops_for(choice))
            if choice not in failures:
                failures[choice] = failure_of(op, run)
                if failures[choice]:
                    say_aloud(f"The timing of {op} leaves out {list(choice)}, which {failures[choice]}.")
            return math.inf if failures[choice] else kernel_seconds(run, trial.device)

        return tuning.fastest(names, time)

    stack = list(map(library_versions().get, ("torch", "triton")))
    sizes = [trial.hidden, trial.heads, trial.intermediate, seq_len, trial.attention_dropout > 0]
    return _remembered(json_digest([device_name(trial.device), stack, str(trial.dtype), sizes, names]), names, measure)


def _remembered(key: str, names: Sequence[Sequence[str]], measure: Callable[[], Choice]) -> Choice:
    """Timings are noisy and choices change rounding, so all runs of a user on one kind of GPU share the first."""
    if (cache := cache_folder()) is None:
        return measure()
    path = cache / "choices" / key[:32]
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # nothing yet, or a home that is read-only or has no locks
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
            if _is_among(known := tuple(path.read_text(errors="replace").split()), names):
                return known
        choice = measure()
        with suppress(OSError):
            write_text(path, " ".join(choice) + "\n")
    return choice


def _is_among(choice: Choice, names: Sequence[Sequence[str]]) -> bool:
    return len(choice) == len(names) and all(name in own for name, own in zip(choice, names, strict=True))
