"""Pre-training: a language model on a corpus."""

import math
from operator import attrgetter
from pathlib import Path

from torch import Tensor, nn

from paribus.data.corpus.corpus import Corpus
from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.batches import NO_SEQUENCES, TrainingBatches, Work, validation_step
from paribus.data.loader.objectives import OBJECTIVES
from paribus.data.loader.order import subset_rows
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
from paribus.engine.train.step import mean_loss

MEASURED_SEQUENCES = 8192  # another number would change the steps of runs that have begun


def pretrain(settings: Settings, data: Path, out: Path, rate_search: RateSearch | None = None) -> Status:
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
    plan = Plan(settings, shape, given, None, rate_search, text, parent)
    return run_job(plan, CorpusMaterial(corpus, settings), run, device, deadline, damage)


def with_steps(settings: Settings, shape: Shape, corpus: Corpus) -> Settings:
    """Turn epochs, tokens or FLOPs into steps."""
    if (train := settings.train).epochs:
        steps = math.ceil(train.epochs * CorpusMaterial(corpus, settings).size / train.batch_size)
    elif budget := train.tokens or train.flops:
        work, sequences = CorpusMaterial(corpus, settings).typical_work(settings)
        key, cost = (
            ("tokens", work.tokens) if train.tokens else ("flops", pretraining_flops(shape, settings.objective, work))
        )
        per_step = cost / sequences * train.batch_size
        if not 0 < (steps := round(budget / per_step)) < MAX_COUNT:
            raise UserError(
                f"train.{key}={budget:g} makes {steps:.3g} steps, since one takes {per_step:.3g}. Change it."
            )
    else:
        return settings
    return updated(settings, {"train.steps": steps})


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
    fresh = "" if "head.bias" in source.weights else " It has no language-model head, so that starts fresh."
    say(f"Starting from {source.name}.{fresh}")
    then, now = (OBJECTIVES[name].attention for name in (source.objective, settings.objective))
    if then != now:
        say(f"Its attention was {then} ({source.objective}), and is now {now} ({settings.objective}).")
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
            **sizes,
        )

    def typical_work(self, settings: Settings) -> tuple[Work, int]:
        """That of some sequences half-way through a run, and their number. No seed changes it."""
        if not (count := min(self.size, MEASURED_SEQUENCES)):
            raise DataError(NO_SEQUENCES)
        sizes = {"limit": count, "micro_batch_size": 256}
        return validation_step(
            self._train, self.tokenizer, settings.objective, masking=settings.mask.after(0.5), **sizes
        ), count

    def validation(self, module: nn.Module, settings: Settings, world: World) -> Validate | None:
        sizes = {"limit": settings.runtime.validation_sequences, **world.share(settings)}
        sample = validation_step(
            self._held_out, self.tokenizer, settings.objective, masking=settings.mask.in_validation, **sizes
        )
        if not sample.targets:
            say("The corpus has no validation split, so there will be no validation loss.")
            return None
        return lambda _: {"validation_loss": mean_loss(module, sample, world)}
