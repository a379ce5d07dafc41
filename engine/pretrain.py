"""Start or resume a pre-training run."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from paribus.data.batches import TrainingBatches, validation_step
from paribus.data.corpus import Corpus
from paribus.engine.config import Settings
from paribus.engine.messages import say
from paribus.engine.model.compute import Compute
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.noise import Noise
from paribus.engine.model.weights import hash_weights, initial_weights
from paribus.engine.plan import Plan, check_same_run, make_plan
from paribus.engine.train import hardware, startup
from paribus.engine.train.checkpoint import Checkpoint, Position
from paribus.engine.train.journal import Journal, RunJournal
from paribus.engine.train.loop import train
from paribus.engine.train.memory import Footprint, explain_out_of_memory
from paribus.engine.train.optim.optimizer import Optimizer, pick_library
from paribus.engine.train.record import Launch, Record
from paribus.engine.train.run import STOP, Run, Status
from paribus.engine.train.schedule import warmup_steps
from paribus.engine.train.step import Trainer, mean_loss
from paribus.engine.train.stop import stop_requests
from paribus.engine.train.world import World, join, pick_device
from paribus.kernels.backend import Backend
from paribus.kernels.select import load_backend, resolve_backend


def pretrain(settings: Settings, data: Path, out: Path) -> Status:
    limit = settings.runtime.time_limit
    deadline = limit and time.monotonic() + limit
    corpus, run, device = Corpus.open(data), Run(out), pick_device(settings.runtime.device)
    plan = make_plan(settings, corpus, device, run)
    plan, ops = choose_libraries(plan, device)
    # The index is built on first use, which can take longer than a rank may wait in a collective.
    for split in ("train", "validation"):
        corpus.sequences(split, settings.train.seq_len)
    findings = startup.examine(ops, plan.shape, plan.settings, device)

    with join(device) as world, closing(run):
        plan = _fit(plan, findings, world)
        checkpoint = world.on_first(partial(_claim, run, plan.settings))
        if checkpoint and checkpoint.manifest.position.step == plan.settings.train.steps:
            world.on_first(partial(run.end, "finished"))
            say(f"{out} is already finished.")
            return "finished"
        with explain_out_of_memory(plan.settings.runtime.micro_batch_size or 1):
            return _train(plan, corpus, ops, world, run, checkpoint, deadline)


def choose_libraries(plan: Plan, device: torch.device) -> tuple[Plan, Backend]:
    runtime, dtype = plan.settings.runtime, hardware.compute_dtype(plan.settings.train.precision, device)
    choices = {
        "runtime.device": device.type,
        "runtime.backend": resolve_backend(runtime.backend, device, dtype),
        "runtime.optimizer": pick_library(runtime.optimizer, device),
    }
    return plan.updated(choices), load_backend(runtime.backend, device, dtype)


def _fit(plan: Plan, findings: startup.Findings, world: World) -> Plan:
    attention = startup.choose_attention(findings, plan.settings.train.attention, world, say)
    plan = plan.updated({"train.attention": attention})
    footprint = Footprint(plan.shape, plan.settings, world)
    return plan.updated({"runtime.micro_batch_size": plan.settings.runtime.micro_batch_size or footprint.fit()})


def _claim(run: Run, settings: Settings) -> Checkpoint | None:
    run.claim()
    if previous := run.record():  # read again, now that no other process can write it
        check_same_run(settings, previous, run)
    return run.checkpoints.newest(say)


def _train(
    plan: Plan,
    corpus: Corpus,
    ops: Backend,
    world: World,
    run: Run,
    checkpoint: Checkpoint | None,
    deadline: float | None,
) -> Status:
    settings, runtime, tokenizer = plan.settings, plan.settings.runtime, corpus.tokenizer
    share = {"micro_batch_size": runtime.micro_batch_size or 1, "rank": world.rank, "ranks": world.size}
    sequences = corpus.sequences("train", settings.train.seq_len)
    batches = TrainingBatches(
        sequences, tokenizer, settings.objective, seed=settings.seed, batch_size=settings.train.batch_size, **share
    )
    held_out = corpus.sequences("validation", settings.train.seq_len)
    sample = validation_step(held_out, tokenizer, settings.objective, limit=runtime.validation_sequences, **share)

    trainer = build_trainer(plan, ops, world, checkpoint)
    position = checkpoint.manifest.position if checkpoint else Position()
    validate = partial(mean_loss, trainer.module, sample, world) if sample.targets else None

    with stop_requests(run.path / STOP, deadline) as should_stop:
        journal = Journal()
        if world.is_first:
            record = _record(plan, corpus, batches, trainer, run, checkpoint)
            _announce(record, len(sequences), has_validation=validate is not None)
            journal = RunJournal(run, record, tokenizer, trainer, position)
        return train(trainer, batches.__getitem__, settings, position, journal, validate, should_stop)


def build_trainer(plan: Plan, ops: Backend, world: World, checkpoint: Checkpoint | None = None) -> Trainer:
    settings = plan.settings
    hardware.configure(world.device)
    dtype = hardware.compute_dtype(settings.train.precision, world.device)
    compute = Compute(startup.with_attention(ops, settings.train.attention), dtype)
    noise = Noise(settings.model.dropout, settings.model.attention_dropout, settings.seed)
    with world.device:
        model = LanguageModel(plan.shape, settings.objective, compute, noise)
    model.load_state_dict(
        checkpoint.weights() if checkpoint else initial_weights(plan.shape, settings.seed, plan.given_weights)
    )
    plan.given_weights.clear()
    optimizer = Optimizer(model, settings.optim, pick_library(settings.runtime.optimizer, world.device))
    trainer = Trainer(model, compute, optimizer, world, settings.runtime.allreduce_16bit)
    if checkpoint:
        checkpoint.restore(trainer)
    return trainer


def _record(
    plan: Plan, corpus: Corpus, batches: TrainingBatches, trainer: Trainer, run: Run, checkpoint: Checkpoint | None
) -> Record:
    launch = Launch(
        step=checkpoint.manifest.position.step if checkpoint else 0,
        ranks=trainer.world.size,
        device=hardware.device_name(trainer.world.device),
        runtime=plan.settings.runtime,
        versions=hardware.library_versions(),
    )
    if checkpoint:
        earlier = checkpoint.manifest.run
        return earlier.model_copy(update={"settings": plan.settings, "launches": [*earlier.launches, launch]})
    return Record(
        settings=plan.settings,
        shape=plan.shape,
        corpus_fingerprint=corpus.fingerprint,
        tokenizer_fingerprint=corpus.tokenizer.fingerprint,
        initial_weights_hash=hash_weights(trainer.module.state_dict()),
        data_order_hash=batches.order_hash(),
        launches=[launch],
    )


def _announce(record: Record, sequences: int, has_validation: bool) -> None:
    shape, settings, launch = record.shape, record.settings, record.launches[-1]
    length, runtime = settings.train, settings.runtime
    epochs = length.steps * length.batch_size / sequences
    say(
        f"{settings.objective}: {shape.layers} layers, {shape.hidden} wide, vocabulary {shape.vocabulary:,}; "
        f"{length.steps:,} steps of {length.batch_size} sequences, {epochs:.3g} epochs"
    )
    say(
        f"{launch.ranks} × {launch.device}: {length.precision}, {runtime.backend} backend, "
        f"{length.attention} attention, {runtime.optimizer} {settings.optim.name}, "
        f"micro-batches of {runtime.micro_batch_size}"
    )
    if launch.step:
        say(f"Resuming from step {launch.step:,}.")
    if warmup_steps(settings.optim, length.steps) >= length.steps:
        say("The run ends within optim.warmup, so its rate never reaches optim.lr.")
    if not has_validation:
        say("The corpus has no validation split, so there will be no validation loss.")
