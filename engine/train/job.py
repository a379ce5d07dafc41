"""Start or resume a run, whatever it trains: claim its folder, build its trainer, and hand both to the loop."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from torch import nn

from paribus.data.io.errors import DataError
from paribus.data.io.plurals import counted
from paribus.data.loader.batches import Step
from paribus.data.loader.objectives.notation import plain
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import Settings, flatten, keys_where
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.device import hardware, startup
from paribus.engine.device.memory import Footprint, explain_out_of_memory
from paribus.engine.device.world import World, join
from paribus.engine.model.classifier import Classifier
from paribus.engine.model.compute import Compute
from paribus.engine.model.electra import Electra, pretraining_model
from paribus.engine.model.noise import Noise
from paribus.engine.model.weights import hash_weights, initial_weight, initialize, weight_shapes
from paribus.engine.runs.checkpoint import Checkpoint
from paribus.engine.runs.record import Launch, Position, Record
from paribus.engine.runs.run import STOP, Run, Status
from paribus.engine.runs.status_files import ERROR, noting_errors
from paribus.engine.runs.version import NUMERICS
from paribus.engine.train.forking import find_fork
from paribus.engine.train.journal import Journal, RunJournal
from paribus.engine.train.loop import Validate, train
from paribus.engine.train.optim.optimizer import Optimizer, pick_library, pick_optimizer
from paribus.engine.train.plan import Plan, check_same_ranks, check_same_run, shared_by_ranks
from paribus.engine.train.schedule import warmup_steps
from paribus.engine.train.step import Trainer
from paribus.engine.train.stop import stop_requests
from paribus.kernels.contract.backend import Backend
from paribus.kernels.dispatch.select import load_backend, resolve_backend


class Batches(Protocol):
    def __getitem__(self, step: int) -> Step: ...

    def order_hash(self) -> str: ...


class Material(Protocol):
    """What a run trains on and is validated on. It is ready before the ranks meet."""

    tokenizer: Tokenizer
    fingerprint: str
    size: int  # sequences in an epoch

    def batches(self, settings: Settings, world: World) -> Batches: ...

    def validation(self, module: nn.Module, settings: Settings, world: World) -> Validate | None: ...


def deadline_from_now(settings: Settings) -> float | None:
    return settings.runtime.time_limit and time.monotonic() + settings.runtime.time_limit


def run_job(
    plan: Plan, material: Material, run: Run, device: torch.device, deadline: float | None, damage: str | None = None
) -> Status:
    """`damage` is what this rank found in its share of the data. All raise it, or the others would wait for it."""
    plan, ops, findings = _examine(plan, device)

    with join(device) as world, closing(run):
        if found := next(filter(None, world.gather(damage)), None):
            raise DataError(found)
        check_same_ranks(world.gather(shared_by_ranks(plan, material.fingerprint, material.tokenizer.fingerprint)))
        plan = with_micro_batch(_agreed(plan, findings, world), world)
        checkpoint = world.on_first(partial(_claim, run, plan.settings, material.fingerprint))
        leader = None if checkpoint else plan.leader
        if leader:
            checkpoint = world.on_first(partial(find_fork, plan.settings, material.fingerprint, leader))
            leader = leader if checkpoint else None
        settings, position = plan.settings, checkpoint.manifest.position if checkpoint else Position()
        if checkpoint and position.step == settings.train.steps:
            world.on_first(partial(run.end, "finished"))
            say(f"{run.path} is already finished.")
            return "finished"

        with noting_errors(run.path / ERROR), explain_out_of_memory(settings.runtime.micro_batch_size or 1):
            batches, trainer = material.batches(settings, world), build_trainer(plan, ops, world, checkpoint)
            validate = material.validation(trainer.module, settings, world)
            with stop_requests(deadline, (run.path / STOP).exists) as should_stop:
                journal = Journal()
                if world.is_first:
                    record = record_of(plan, material.fingerprint, material.tokenizer, batches, trainer, checkpoint)
                    if leader:
                        record = record.model_copy(update={"rate_search": plan.rate_search})
                    _announce(record, material.size, leader)
                    journal = RunJournal(run, record, material.tokenizer, trainer, position, leader)
                return train(trainer, batches.__getitem__, settings, position, journal, validate, should_stop)


def _examine(plan: Plan, device: torch.device) -> tuple[Plan, Backend, startup.Findings]:
    """What a rank can settle by itself: its libraries, whether their kernels are sound, and the fastest of them."""
    runtime, dtype = plan.settings.runtime, hardware.compute_dtype(plan.settings.train.precision, device)
    hardware.configure(device)
    ops, backend = load_backend(runtime.backend, device, dtype), resolve_backend(runtime.backend, device, dtype)
    library = pick_optimizer(ops, plan.shape, plan.settings, device)
    plan = plan.updated({"runtime.device": device.type, "runtime.backend": backend, "runtime.optimizer": library})
    findings = startup.examine(ops, plan.shape, plan.settings, device)
    return plan.updated(startup.time_choices(ops, findings, plan.shape, plan.settings, device)), ops, findings


def _agreed(plan: Plan, findings: startup.Findings, world: World) -> Plan:
    attention = startup.choose_attention(findings, plan.settings.train.attention, world, say)
    first = flatten(world.gather(plan.settings)[0])
    values = {key: first[key] for key in keys_where(lambda role: role.ranks == "first")} | {
        "train.attention": attention
    }
    plan = plan.updated(values | ({} if attention == "fused" else {"runtime.tiles": None}))
    wanted, obstacle = plan.settings.runtime.graphs, startup.why_no_graphs(plan.settings, world)
    if wanted is True and obstacle:
        say(f"Running without CUDA graphs, because {obstacle}.")
    return plan.updated({"runtime.graphs": bool(wanted) and not obstacle})


def settle(plan: Plan, world: World) -> tuple[Plan, Backend]:
    """Check the kernels, and choose libraries and attention, for work that has no run folder."""
    plan, ops, findings = _examine(plan, world.device)
    return _agreed(plan, findings, world), ops


def build_trainer(plan: Plan, ops: Backend, world: World, checkpoint: Checkpoint | None = None) -> Trainer:
    settings, tuning = plan.settings, plan.tuning
    compute = Compute(startup.as_chosen(ops, settings), hardware.compute_dtype(settings.train.precision, world.device))
    noise = Noise(settings.model.dropout, settings.model.attention_dropout, settings.seed)
    with world.device:
        model = (
            Classifier(plan.shape, tuning.objectives, tuning.head, compute, noise)
            if tuning
            else pretraining_model(plan.shape, settings.objective, compute, noise)
        )
    weights = checkpoint.weights() if checkpoint else plan.given_weights
    if not tuning:
        model.carry_pooler(weights)
    if checkpoint:
        model.load_state_dict(weights)
    else:
        initialize(model, settings.seed, weights)
    is_headless = isinstance(model, Electra) and not checkpoint
    head = {name: x.clone() for name, x in weights.items() if is_headless and name.startswith("head.")}
    weights.clear()
    plan.given_weights.clear()
    plan.given_weights.update(head)  # for `_starting_hash`
    optimizer = Optimizer(compute, settings.optim, pick_library(settings.runtime.optimizer, world.device))
    trainer = Trainer(model, optimizer, world, settings.runtime.allreduce_16bit)
    if settings.runtime.graphs is True:
        sequences = min(settings.runtime.micro_batch_size or settings.train.batch_size, settings.train.batch_size)
        trainer.use_graphs(settings.train.seq_len, _footprint(plan, world).activations(sequences))
    if checkpoint:
        trainer.restore(checkpoint.state())
    return trainer


def _launch(settings: Settings, world: World, step: int) -> Launch:
    device, versions = hardware.device_name(world.device), hardware.library_versions()
    return Launch(
        step=step, ranks=world.size, device=device, runtime=settings.runtime, versions=versions, numerics=NUMERICS
    )


def _footprint(plan: Plan, world: World) -> Footprint:
    if not (tuning := plan.tuning):
        return Footprint(plan.shape, plan.settings, world)
    word_labels = tuning.head.outputs if tuning.head.level == "word" else 0
    return Footprint(plan.shape, plan.settings, world, encoders=len(tuning.objectives), word_labels=word_labels)


def with_micro_batch(plan: Plan, world: World) -> Plan:
    footprint, train, runtime = _footprint(plan, world), plan.settings.train, plan.settings.runtime
    fitting = footprint.fit()  # even when a size is given, since it refuses a model that no size would fit
    size = runtime.micro_batch_size or fitting
    if runtime.graphs is True and not footprint.has_room(min(size, train.batch_size), with_graphs=True):
        say(f"Running without CUDA graphs, because micro-batches of {size} leave them no memory.")
        plan = plan.updated({"runtime.graphs": False})
    return plan.updated({"runtime.micro_batch_size": size})


def _claim(run: Run, settings: Settings, data_fingerprint: str) -> Checkpoint | None:
    run.claim()
    if previous := run.settings():  # read again, now that no other process can write it
        check_same_run(settings, previous, run.path)
    # People delete the optimizer's state of a finished run, and that must not make it train again.
    checkpoint = run.checkpoints.final(settings.train.steps) or run.checkpoints.newest(say)
    if checkpoint:
        check_same_run(settings, checkpoint.manifest.run.settings, run.path)
        if checkpoint.manifest.run.corpus_fingerprint != data_fingerprint:
            raise UserError(f"{checkpoint.path} was trained on other data. Move it away, or use another --out.")
    else:
        run.check_never_saved()
    (run.path / ERROR).unlink(missing_ok=True)
    return checkpoint


def record_of(
    plan: Plan,
    data_fingerprint: str,
    tokenizer: Tokenizer,
    batches: Batches,
    trainer: Trainer,
    checkpoint: Checkpoint | None,
) -> Record:
    launch = _launch(plan.settings, trainer.world, checkpoint.manifest.position.step if checkpoint else 0)
    if checkpoint:
        earlier = checkpoint.manifest.run
        return earlier.model_copy(update={"settings": plan.settings, "launches": [*earlier.launches, launch]})
    return Record(
        settings=plan.settings,
        shape=plan.shape,
        tuning=plan.tuning,
        rate_search=plan.rate_search,
        parent=plan.parent,
        corpus_fingerprint=data_fingerprint,
        text_fingerprint=plan.text_fingerprint,
        tokenizer_fingerprint=tokenizer.fingerprint,
        initial_weights_hash=_starting_hash(plan, trainer.module),
        data_order_hash=batches.order_hash(),
        launches=[launch],
    )


def _starting_hash(plan: Plan, module: nn.Module) -> str:
    """ELECTRA's is that of a language model with the same start, so that the audit can compare the two."""
    weights = module.state_dict()
    if isinstance(module, Electra):
        weights = {name: x for name, x in weights.items() if name.startswith(("encoder.", "pooler."))}
        for name, size in weight_shapes(plan.shape).items():
            if name not in weights:
                weights[name] = plan.given_weights.pop(name, initial_weight(name, size, plan.settings.seed))
    return hash_weights(weights)


def _announce(record: Record, sequences: int, leader: Path | None) -> None:
    shape, settings, launch, tuning = record.shape, record.settings, record.launches[-1], record.tuning
    length, runtime = settings.train, settings.runtime
    title = f"{' + '.join(tuning.objectives)} on {tuning.head.task}" if tuning else ", then ".join(settings.objectives)
    steps_per_epoch = -(-sequences // length.batch_size) if tuning else sequences / length.batch_size
    epochs = length.epochs or length.steps / steps_per_epoch
    say(
        f"{plain(title)}: {counted(shape.layers, 'layer')}, {shape.hidden} wide, vocabulary {shape.vocabulary:,}; "
        f"{counted(length.steps, 'step')} of {counted(length.batch_size, 'sequence')}, {epochs:,.2f} epochs"
    )
    say(
        f"{launch.ranks} × {launch.device}: {length.precision}, {runtime.backend} backend, "
        f"{length.attention} attention, {runtime.optimizer} {settings.optim.name}, "
        f"micro-batches of {runtime.micro_batch_size}{', CUDA graphs' if runtime.graphs else ''}"
    )
    if leader:
        say(f"Going on from step {launch.step:,} of {leader.name}, since the two are the same up to there.")
    elif launch.step:
        say(f"Resuming from step {launch.step:,}.")
    if 0 < length.steps <= warmup_steps(settings.optim, length.steps):
        say("The run ends within optim.warmup, so its rate never reaches optim.lr.")
