"""Everything that could make one result differ from another, as text by name.

A name is a stage, and then a setting or a fact. The stages are `pretrain`, `finetune`, and those of what a run started
from, such as `parent`. None stands for "does not apply".
"""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from paribus.data.io.plurals import counted
from paribus.data.loader.objectives.notation import PLUGIN, plain
from paribus.engine.config.settings import SHAPE_KEYS, Settings, defining, keys_where, unused
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.finetune.grid.axes import KEYS as AXES
from paribus.engine.finetune.grid.grid import RECORD as GRID
from paribus.engine.finetune.grid.grid import Grid, Search
from paribus.engine.finetune.grid.selection import BEST, select
from paribus.engine.model.classifier import Coding
from paribus.engine.model.shape import Shape
from paribus.engine.runs.checkpoint import MANIFEST, Checkpoint
from paribus.engine.runs.record import History, Launch, Origin, Position, Record
from paribus.engine.runs.run import Run

Factors = dict[str, str | None]

NONE, UNKNOWN = "none", "unknown"
PARENT = "parent"

_SHORT = 12  # digits of a hash


def factors_at(path: Path) -> Factors:
    """Of a run, a checkpoint or a grid."""
    if (path / GRID).is_file():
        return of_grids([[Grid(path)]])
    if (path / MANIFEST).is_file():
        return of_history(Checkpoint.open(path, weights_only=True).history)
    if history := history_of(path):
        return of_history(history)
    raise UserError(f"{path} is not a run, a checkpoint or a grid. Only those record how they were made.")


def history_of(path: Path) -> History | None:
    run = Run(path)
    if not run.exists() or not (record := run.record()):
        return None
    checkpoint = run.checkpoints.newest(say, weights_only=True)
    return checkpoint.history if checkpoint else History(run=record, position=Position())


def of_history(history: History) -> Factors:
    run, position = history.run, history.position
    steps = run.settings.train.steps
    own = _settings(run.settings, is_tuning=bool(run.tuning)) | _launches(run.launches)
    own |= {
        "tokenizer": run.tokenizer_fingerprint[:_SHORT],
        "data_order": run.data_order_hash[:_SHORT],
        "progress": "finished" if position.step == steps else f"{position.step:,} of {counted(steps, 'step')}",
        "tokens": f"{position.tokens:,}",
        "flops": f"{history.flops:.4g}",
    }
    if run.tuning:
        own |= {
            "task": _task(run.tuning.head.task, run.corpus_fingerprint, run.tuning.head.coding),
            "tuning_trials": "1",
        }
        return _with_origins(own, [(run.tuning, run.shape)])
    own |= {
        **_shape(run.shape),
        "corpus": run.corpus_fingerprint[:_SHORT],
        "text": run.text_fingerprint and run.text_fingerprint[:_SHORT],
        "initial_weights": run.initial_weights_hash[:_SHORT],
        **_objectives(run.settings.objective, run.settings.earlier_phases),
        "tuning_trials": _trials(run),
    }
    if steps == 0:
        own |= dict.fromkeys(["optim.lr", "tuning_trials"])
    earlier = of_history(run.parent) if run.parent else {}
    if run.settings.init:
        kind = run.parent and ("fine-tuned" if run.parent.run.tuning else "pre-trained")
        earlier["pretrain.history"] = kind or UNKNOWN
    return _staged("pretrain", own) | {in_parent(name): value for name, value in earlier.items()}


def _trials(run: Record) -> str:
    """A search that did not record its sample is taken to have had that with which its run began."""
    if not (search := run.rate_search):
        return NONE
    sequences = search.sequences or run.launches[0].runtime.validation_sequences
    return f"{_text(search.rates)} for {counted(search.steps, 'step')}, judged on {counted(sequences, 'sequence')}"


def in_parent(name: str) -> str:
    """What a factor of a run is called among those of its child."""
    return f"{PARENT}-{name}".replace("-pretrain.", ".")


def when_absent(name: str) -> str | None:
    """Only some runs have a parent. Any other factor that a run lacks was not recorded."""
    return None if name.startswith(PARENT) else UNKNOWN


def of_grids(parts: Sequence[Sequence[Grid]]) -> Factors:
    """Of one system. Each of its parts may have its tasks in several folders."""
    grids = [grid for part in parts for grid in part]
    records = [grid.require_record() for grid in grids]
    tasks, launches, unfinished = set(), [], 0
    for grid, record in zip(grids, records, strict=True):
        for name, task in grid.tasks().items():
            tasks.add(_task(name, task.fingerprint, task.coding))
            unfinished += select(grid, record, name).unfinished
            runs = [BEST] if record.is_ensemble else [trial.name for trial in record.searches[0].axes.trials()]
            launches += [launch for run in runs if (facts := grid.facts(name, run)) for launch in facts.launches]
    own = _merged([_search(search) for record in records for search in record.searches])
    own |= _launches(launches) if launches else dict.fromkeys(_launches([]))
    progress = f"{counted(unfinished, 'run')} to go" if unfinished else "finished"
    own |= {"task": ", ".join(sorted(tasks)), "progress": progress}
    return _with_origins(own, [(s.origin, s.shape) for part in parts for s in part[0].require_record().searches])


def _objectives(objective: str, earlier: str | None) -> Factors:
    """A plug-in's file is a factor of its own, so that varying `objective` excuses no edit to it."""
    files = ", ".join(dict.fromkeys(each[0] for each in PLUGIN.finditer(f"{objective} {earlier}"))) or NONE
    return {"objective": plain(objective), "earlier_phases": plain(earlier or NONE), "plugin": files}


def _shape(shape: Shape) -> Factors:
    """Without a window, the layers that would be local take `theta`. So a window can change their base as well."""
    factors: Factors = {key: _text(getattr(shape, key.removeprefix("model."))) for key in SHAPE_KEYS}
    if shape.window is None:
        factors |= {"model.global_every": None, "model.local_theta": factors["model.theta"]}
    return factors | ({} if shape.position == "rotary" else dict.fromkeys(["model.theta", "model.local_theta"]))


def _task(name: str, fingerprint: str, coding: Coding) -> str:
    return f"{name} {fingerprint[:_SHORT]}" + " standardized" * ((coding.mean, coding.deviation) != (0, 1))


def _search(search: Search) -> Factors:
    axes: Factors = {key: _text(getattr(search.axes, name)) for key, name in AXES.items()}
    facts: Factors = {"tokenizer": search.tokenizer_fingerprint[:_SHORT]}
    facts |= {"tuning_trials": str(len(search.axes.trials()))}
    return _settings(search.settings, is_tuning=True) | axes | facts


def _with_origins(own: Factors, origins: Sequence[tuple[Origin, Shape]]) -> Factors:
    """Fine-tuning's own factors, after those of the models that it started from."""
    members, hashes = [], []
    for origin, shape in origins:
        histories = origin.histories or [None] * len(origin.objectives)
        for objective, history in zip(origin.objectives, histories, strict=True):
            known = _shape(shape) | _objectives(objective, UNKNOWN) | {"progress": UNKNOWN}
            earlier = of_history(history) if history else _staged("pretrain", known)
            members.append({re.sub(r"^finetune\.", "transfer.", name): value for name, value in earlier.items()})
        hashes += [digest[:_SHORT] for digest in origin.source_hashes]
    own = own | {"models": str(len(members)), "initial_weights": " + ".join(hashes)}
    return _merged(members) | _staged("finetune", own)


def _settings(settings: Settings, is_tuning: bool) -> Factors:
    """In fine-tuning, the model decides some of them, and epochs decide the steps."""
    left_out = keys_where(lambda role: role.inherited) if is_tuning else ("model.combine",)
    values: Factors = {key: _text(value) for key, value in defining(settings).items() if key not in left_out}
    values |= {key: None for key in unused(settings) if key in values}
    return values | ({"train.steps": NONE} if is_tuning and settings.train.epochs else {})


def _launches(launches: Sequence[Launch]) -> Factors:
    def libraries(launch: Launch) -> str:
        return ", ".join(f"{name} {version}" for name, version in launch.versions.items() if name != "paribus")

    apart = ("runtime.device", "runtime.graphs")
    rounding = [key for key in keys_where(lambda role: role.changes == "rounding") if key not in apart]
    return {
        "numerics": _distinct(launch.numerics for launch in launches),
        "code": _distinct(launch.versions.get("paribus") for launch in launches),
        "libraries": _distinct(map(libraries, launches)),
        "device": _distinct(launch.device for launch in launches),  # by name, which says more than `runtime.device`
        "ranks": _distinct(launch.ranks for launch in launches),
        **{key: _distinct(map(attrgetter(key), launches)) for key in rounding},
        "runtime.graphs": _distinct(launch.runtime.graphs is True for launch in launches),  # no record means none
    }


def _merged(members: Sequence[Factors]) -> Factors:
    """One value where the members agree, and otherwise each one's."""
    merged: Factors = {}
    for name in dict.fromkeys(name for member in members for name in member):
        values = [value for member in members if (value := member.get(name, when_absent(name))) is not None]
        merged[name] = " + ".join(dict.fromkeys(values)) or None
    return merged


def _staged(stage: str, factors: Factors) -> Factors:
    return {f"{stage}.{name}": value for name, value in factors.items()}


def _distinct(values: Iterable[object]) -> str:
    return "; ".join(sorted(set(map(_text, values))))


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return NONE if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)
