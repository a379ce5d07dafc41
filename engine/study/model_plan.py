"""The pre-training that a study needs: its models, their rate trials, and the steps that they share."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import why_no_validation
from paribus.data.loader.objectives.notation import mapping, word
from paribus.engine.config.phases import check_phases
from paribus.engine.config.roles import LENGTHS
from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import hash_weights
from paribus.engine.runs.sources import open_model
from paribus.engine.study.design import DataChoice, Design, ModelDesign
from paribus.engine.study.naming import identity_of, unit_path
from paribus.engine.study.shared_phases import SharingPlan
from paribus.engine.study.study_folder import Folder
from paribus.engine.study.units import Pretraining, RateTrial
from paribus.engine.train.plan import check_length, check_words, shape_from, with_shape
from paribus.engine.train.pretraining import with_steps

TRIAL_WARMUP = 0.1


class ModelPlan:
    def __init__(self, design: Design, folder: Folder, corpora: dict[DataChoice, Corpus]) -> None:
        self.units: dict[Path, Pretraining] = {}
        self._design, self._folder, self._corpora = design, folder, corpora
        self._opened, self._with_steps = cache(self._open), cache(self._resolved)
        wanted = dict.fromkeys(model for row in design.rows for model in row.models)
        self.models = {model: self._pretraining(model) for model in wanted}
        self._data = {unit: model.data for model, unit in self.models.items()}
        self.sharing = SharingPlan(list(self._data), self.with_steps, is_strict=bool(design.file.milestones))

    def with_steps(self, model: Pretraining) -> Settings:
        return self._with_steps(model.settings, self._data[model])

    def _resolved(self, settings: Settings, data: DataChoice) -> Settings:
        return with_steps(settings, self._start(settings, data)[0], self._corpora[data])

    def _pretraining(self, model: ModelDesign) -> Pretraining:
        trials, corpus = [], self._corpora[model.data]
        if model.is_tuned and (tune := self._design.file.tune):
            if not corpus.shards("validation"):
                raise UserError(
                    f"`tune` picks by validation loss, and {corpus.path} has no validation split. "
                    + why_no_validation(corpus)
                )
            # Models that differ only in length or seed share their trials.
            short = dict.fromkeys(LENGTHS) | {"train.steps": tune.steps, "optim.warmup": TRIAL_WARMUP}
            short |= {"seed": self._design.base.seed, "runtime.keep_checkpoints": 1}
            if model.settings.earlier_phases:  # a trial has them in the same proportions
                steps = self._with_steps(model.settings, model.data).train.steps
                shares = [(name, n if n < 1 else n / steps) for name, n in model.settings.earlier if steps]
                short["earlier_phases"] = mapping(shares) if shares else None
                check_phases(updated(model.settings, short), "That is in a rate trial, so raise tune.steps.")
            for rate in sorted(set(tune.rates)):
                settings = updated(model.settings, short | {"optim.lr": rate})
                trial = self._run(RateTrial, settings, model.own, model.data, ())
                assert isinstance(trial, RateTrial)
                trials.append(trial)
        return self._run(Pretraining, model.settings, model.own, model.data, tuple(trials))

    def _run(
        self,
        kind: type[Pretraining],
        settings: Settings,
        own: Collection[str],
        data: DataChoice,
        trials: tuple[RateTrial, ...],
    ) -> Pretraining:
        corpus, (shape, weights) = self._corpora[data], self._start(settings, data)
        check_length(settings.train.seq_len, shape, "train.seq_len")
        check_words(settings.mask.in_validation, corpus.tokenizer)
        self._with_steps(settings, data)  # for what it refuses
        values = identity_of(with_shape(settings, shape), own, ("init", "optim.lr") if trials else ("init",))
        identity = values, weights, corpus.fingerprint, corpus.tokenizer.fingerprint, [t.path.name for t in trials]
        words = "tune" if kind is RateTrial else "pretrain", word(settings.objective)
        path = unit_path(self._folder, words, identity)
        return self.units.setdefault(path, kind(path, settings, shape, corpus, data.label, trials))

    def _start(self, settings: Settings, data: DataChoice) -> tuple[Shape, str | None]:
        """The shape, and the hash of any weights that are given."""
        if settings.init:
            return self._opened(settings.init, data)
        return shape_from(settings, self._corpora[data].tokenizer.size), None

    def _open(self, init: str, data: DataChoice) -> tuple[Shape, str]:
        source, corpus = open_model(init), self._corpora[data]
        source.require_vocabulary(corpus.tokenizer, corpus.path)
        return source.shape, hash_weights(source.weights)
