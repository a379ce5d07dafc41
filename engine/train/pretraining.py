"""Pre-training: a language model on a corpus."""

import math
from functools import partial
from operator import attrgetter
from pathlib import Path

from torch import Tensor, nn

from paribus.data.corpus.corpus import Corpus
from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.batches import NO_SEQUENCES, TrainingBatches, Work, validation_step
from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.data.loader.objectives.notation import digests, plain
from paribus.data.loader.order import subset_rows
from paribus.engine.config.phases import check_phases, objective_of_step
from paribus.engine.config.settings import MAX_COUNT, Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.device.world import World, pick_device
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.model.shape import Shape
from paribus.engine.runs.record import History, RateSearch, Record
from paribus.engine.runs.run import Run, Status
from paribus.engine.runs.sources import open_with_history
from paribus.engine.train.job import deadline_from_now, run_job
from paribus.engine.train.loop import Validate
from paribus.engine.train.plan import Plan, check_length, check_words, resolve, shape_from
from paribus.engine.train.step import mean_losses

MEASURED_SEQUENCES = 8192  # another number would change the steps of runs that have begun


def pretrain(
    settings: Settings, data: Path, out: Path, rate_search: RateSearch | None = None, leader: Path | None = None
) -> Status:
    if settings.model.combine:
        raise UserError("model.combine is for fine-tuning two models together. Drop it.")
    deadline, device = deadline_from_now(settings), pick_device(settings.runtime.device)
    corpus, run = Corpus.open(data), Run(out)
    previous = run.record()
    if previous:
        _check_same_corpus(corpus, previous, run)
    shape, given, parent = _start(settings, corpus, previous if run.checkpoints.paths() else None)
    check_length(settings.train.seq_len, shape, "train.seq_len")
    check_words(settings.mask.in_validation, corpus.tokenizer)

    if settings.init:
        folder = Path(settings.init).expanduser().resolve()
        if folder.exists() or (previous and previous.settings.init == str(folder)):
            settings = updated(settings, {"init": str(folder)})  # one spelling, whichever directory resumes the run
    settings = resolve(with_steps(settings, shape, corpus), shape, device, run.settings(), out)
    damage = _damage(corpus)  # or the run would vouch for a fingerprint that its tokens do not have
    text = json_digest(corpus.manifest.recipe.model_dump(include={"inputs", "language", "validation", "overrides"}))
    plan = Plan(settings, shape, given, None, rate_search, text, parent, leader)
    return run_job(plan, CorpusMaterial(corpus, settings), run, device, deadline, damage)


def with_steps(settings: Settings, shape: Shape, corpus: Corpus) -> Settings:
    """Turn epochs, tokens or FLOPs into steps. Also refuses phases that do not fit, and a faulty plug-in."""
    train, steps = settings.train, settings.train.steps
    for name in filter(digests, settings.objectives):
        work, count = CorpusMaterial(corpus, settings).typical_work(settings, name, limit=256)
        if not work.targets:
            raise DataError(f"The objective {plain(name)} must predict something. It found no target in {count} texts.")
    if train.epochs:
        steps = math.ceil(train.epochs * CorpusMaterial(corpus, settings).size / train.batch_size)
    elif budget := train.tokens or train.flops:
        steps = _steps_for(budget, settings, shape, CorpusMaterial(corpus, settings))
    check_phases(settings := updated(settings, {"train.steps": steps}))
    return settings


def _steps_for(budget: float, settings: Settings, shape: Shape, material: "CorpusMaterial") -> int:
    def cost_of_step(objective: ObjectiveName) -> float:
        work, sequences = material.typical_work(settings, objective)
        cost = work.tokens if settings.train.tokens else pretraining_flops(shape, objective, work)
        return cost / sequences * settings.train.batch_size

    last = cost_of_step(settings.objective)
    extras = [(length, length * (cost_of_step(objective) - last)) for objective, length in settings.earlier]
    per_step = last + sum(extra for length, extra in extras if length < 1)
    steps = round((budget - sum(extra for length, extra in extras if length >= 1)) / per_step)
    if not 0 < steps < MAX_COUNT:
        key = "tokens" if settings.train.tokens else "flops"
        if steps <= 0 and extras:
            raise UserError(f"train.{key}={budget:g} does not even pay for earlier_phases. Raise it, or shorten them.")
        raise UserError(f"train.{key}={budget:g} makes {steps:.3g} steps, since one takes {per_step:.3g}. Change it.")
    return steps


def _damage(corpus: Corpus) -> str | None:
    try:
        corpus.verify(with_other_ranks=True)
    except DataError as error:
        return str(error)
    return None


def _check_same_corpus(corpus: Corpus, previous: Record, run: Run) -> None:
    if previous.tuning:
        raise UserError(f"{run.path} holds a fine-tuning run. Use another --out.")
    if previous.corpus_fingerprint != corpus.fingerprint:
        tokenizer = "" if previous.tokenizer_fingerprint == corpus.tokenizer.fingerprint else ", and another tokenizer"
        raise UserError(
            f"{run.path} was trained on the corpus {previous.corpus_fingerprint[:12]}, but {corpus.path} has the "
            f"fingerprint {corpus.fingerprint[:12]}{tokenizer}. Give the same corpus, or use another --out."
        )


def _start(
    settings: Settings, corpus: Corpus, resumed: Record | None
) -> tuple[Shape, dict[str, Tensor], History | None]:
    """The model's shape, the weights that are given, and how those came about."""
    if settings.init is None:
        return shape_from(settings, corpus.tokenizer.size), {}, None
    if resumed:
        return resumed.shape, {}, resumed.parent  # `init` is not needed again, and may be gone
    source, parent = open_with_history(settings.init)
    source.require_vocabulary(corpus.tokenizer, corpus.path)
    first = settings.objectives[0]
    head = "generator" if objective_named(first).detects else "language-model head"
    fresh = "" if source.has_heads_for(first) else f" It has no {head}, so that starts fresh."
    say(f"Starting from {source.name}.{fresh}")
    then, now = (objective_named(name).attention for name in (source.objective, first))
    if then != now:
        say(f"Its attention was {then} ({plain(source.objective)}), and is now {now} ({plain(first)}).")
    if parent and settings.train.steps and _replays(parent, settings, corpus):
        say("This run reads the corpus in the order that its parent did. Set another seed to avoid that.")
    return source.shape, source.weights, parent


def _replays(parent: History, settings: Settings, corpus: Corpus) -> bool:
    order = attrgetter("seed", "train.seq_len", "train.share", "train.max_rows")
    is_same = (parent.run.corpus_fingerprint, order(parent.run.settings)) == (corpus.fingerprint, order(settings))
    return is_same and parent.position.step > 0


class CorpusMaterial:
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        # An index is built on first use, which can take longer than a rank may wait in a collective.
        whole, self._held_out = (corpus.sequences(split, settings.train.seq_len) for split in ("train", "validation"))
        self._train = whole.subset(settings.train.rows_of(len(whole)), subset_rows)
        self.tokenizer, self.fingerprint, self.size = corpus.tokenizer, corpus.fingerprint, len(self._train)

    def batches(self, settings: Settings, world: World) -> TrainingBatches:
        sizes = {"batch_size": settings.train.batch_size, **world.share(settings)}
        last = max(settings.train.steps - 1, 1)
        return TrainingBatches(
            self._train,
            self.tokenizer,
            settings.objective,
            seed=settings.seed,
            masking_at=lambda step: settings.mask.after(step / last),
            phase_at=lambda step: objective_of_step(settings, step + 1),
            **sizes,
        )

    def typical_work(
        self, settings: Settings, objective: ObjectiveName, limit: int = MEASURED_SEQUENCES
    ) -> tuple[Work, int]:
        """That of some sequences half-way through a run, and their number. No seed changes it."""
        if not (count := min(self.size, limit)):
            raise DataError(NO_SEQUENCES)
        masking = settings.mask.after(0.5)
        work = validation_step(
            self._train, self.tokenizer, objective, limit=count, micro_batch_size=256, masking=masking
        )
        return work, count

    def validation(self, module: nn.Module, settings: Settings, world: World) -> Validate | None:
        sizes = {"limit": settings.runtime.validation_sequences, **world.share(settings)}
        sample = partial(validation_step, self._held_out, self.tokenizer, settings.objective)
        samples = {
            name: sample(masking=settings.mask.in_validation, phase=name, **sizes) for name in settings.objectives
        }
        if not all(each.targets for each in samples.values()):
            say("The corpus has no validation split, so there will be no validation loss.")
            return None

        def validate(step: int) -> dict[str, float]:
            loss, parts = mean_losses(module, samples[objective_of_step(settings, step)], world)
            return {"validation_loss": loss} | {f"validation_loss_{name}": value for name, value in parts.items()}

        return validate
