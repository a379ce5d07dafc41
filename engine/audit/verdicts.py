"""Was all else equal? Each difference between runs is declared, follows from one that is, or confounds them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal, get_args

from paribus.data.io.nearest import advice_on
from paribus.data.loader.objectives.notation import PLUGIN
from paribus.engine.audit.factors import NONE, PARENT, UNKNOWN, Factors, in_parent, when_absent
from paribus.engine.config.roles import BATCHES, WORK, Role
from paribus.engine.config.settings import ROLES
from paribus.engine.core.exceptions import UserError

Verdict = Literal["confound", "declared", "follows", "rounding"]  # the gravest first

_UNRECORDED: tuple[Verdict, str] = "confound", "only a run or a checkpoint records how a model was pre-trained"
_SPLITS = ("ranks", "runtime.micro_batch_size", "device")  # on which the dropout masks of SDPA depend

# The factors that are no settings have roles too.
_ROLES = ROLES | {
    "corpus": Role(moves=("text", *BATCHES), sizes_epoch=True),
    "tokenizer": Role(moves=("initial_weights", *BATCHES), sizes_epoch=True),
    "task": Role(moves=BATCHES),
    "progress": Role(moves=WORK),
    "models": Role(moves=("model.combine", "flops")),
    "code": Role("rounding", moves=("numerics",)),
    **dict.fromkeys(["device", "ranks", "libraries"], Role("rounding")),
}


@dataclass(frozen=True)
class Difference:
    factor: str
    verdict: Verdict
    reason: str
    values: list[str | None]  # of each run

    @property
    def judgement(self) -> str:
        words = {"follows": "follows from ", "rounding": "changes rounding only"}
        return words.get(self.verdict, self.verdict + ": " * bool(self.reason)) + self.reason


@dataclass(frozen=True)
class Audit:
    runs: list[str]
    differences: list[Difference]  # the gravest first
    equal: dict[str, str]

    @property
    def confounds(self) -> list[str]:
        return [difference.factor for difference in self.differences if difference.verdict == "confound"]

    @property
    def conclusion(self) -> str:
        if self.confounds:
            return f"Not all else is equal. Undeclared differences: {', '.join(self.confounds)}."
        declared = [each.factor for each in self.differences if each.verdict == "declared"]
        keys = dict.fromkeys(name if name.startswith(PARENT) else name.partition(".")[2] for name in declared)
        apart = f", apart from {', '.join(keys)}" if keys else ""
        return f"All else is equal, in {len(self.equal)} factors{apart}."

    def describe(self) -> str:
        lines, width = [], max(map(len, self.runs))
        for difference in self.differences:
            lines.append(f"{difference.factor}  ({difference.judgement})")
            lines += [
                f"  {run:<{width}}  {value or '-'}" for run, value in zip(self.runs, difference.values, strict=True)
            ]
        return "\n".join([*lines, self.conclusion])


def check_declared(vary: Sequence[str], runs: Sequence[Factors]) -> None:
    names = {name for factors in runs for name in factors}
    for key in vary:
        if not any(_covers(key, name) for name in names):
            advice = advice_on(key, sorted({name.partition(".")[2] for name in names}))
            raise UserError(f"--vary {key[:100]} names no factor of these runs. {advice}")


def audit(runs: Mapping[str, Factors], vary: Sequence[str]) -> Audit:
    """Judges every pair of runs, so a difference is excused only by what differs between those two."""
    names = list(dict.fromkeys(name for factors in runs.values() for name in factors))
    filled = [{name: when_absent(name) for name in names} | factors for factors in runs.values()]
    judged: dict[str, list[tuple[Verdict, str]]] = {name: [] for name in names}
    for first, second in combinations(filled, 2):
        differing = [name for name in names if first[name] != second[name] and first[name] and second[name]]
        declared = [name for name in differing if any(_covers(key, name) for key in vary)]
        declared += _meant_by_init(differing, declared, first, second)
        for name in differing:
            judged[name].append(("declared", "") if name in declared else _judge(name, declared, first, second))

    def gravity(verdict: Verdict) -> int:
        return get_args(Verdict).index(verdict)

    differences, equal = [], {}
    for name, verdicts in judged.items():
        values = [factors[name] for factors in filled]
        if verdicts:
            verdict = min((verdict for verdict, _ in verdicts), key=gravity)
            reasons = dict.fromkeys(part for kind, reason in verdicts if kind == verdict for part in reason.split("; "))
            differences.append(Difference(name, verdict, "; ".join(filter(None, reasons)), values))
        elif value := next(filter(None, values), None):
            equal[name] = value
    return Audit(list(runs), sorted(differences, key=lambda difference: gravity(difference.verdict)), equal)


def _covers(key: str, name: str) -> bool:
    """A key names a factor or a section, in one stage or in all."""
    return any(f"{text}.".startswith(f"{key}.") for text in (name, name.partition(".")[2]))


def _meant_by_init(differing: Sequence[str], declared: Sequence[str], first: Factors, second: Factors) -> list[str]:
    """To vary `init` is to compare parents, so they may differ in one thing, with what follows from it."""
    theirs = [name for name in differing if name.startswith(PARENT)]

    def confounds(given: Sequence[str]) -> bool:
        return any(_judge(name, given, first, second)[0] == "confound" for name in theirs if name not in given)

    if "pretrain.init" not in declared or set(theirs) & set(declared) or not confounds([]):
        return []
    return [name for name in theirs if not confounds([name])][:1]


def _judge(name: str, declared: Sequence[str], first: Factors, second: Factors) -> tuple[Verdict, str]:
    stage, _, key = name.partition(".")
    is_tuning = stage.endswith(("finetune", "transfer"))

    def shared(key: str) -> str | None:
        return value if (value := first.get(f"{stage}.{key}")) == second.get(f"{stage}.{key}") else None

    def is_unknown(name: str) -> bool:
        return any(UNKNOWN in (factors.get(name) or "") for factors in (first, second))

    own = [cause.partition(".")[2] for cause in declared if cause.startswith(f"{stage}.")]
    if key in _SPLITS and _moves_masks(stage, key, first, second):
        # Where the batches or the attention's shape are meant to differ, so are the masks.
        causes = [cause for cause in own if "data_order" in _role(cause).moves or _role(cause).is_size]
        return ("follows", "; ".join(causes)) if causes else ("confound", "under SDPA it changes the dropout masks")
    if _role(key).changes == "rounding" or (key == "init" and shared("initial_weights")):
        return "rounding", ""
    if key == "text" and shared("corpus"):
        return "follows", "the form of its files"
    if key == "optim.lr" and not is_tuning and shared("tuning_trials") not in (None, NONE):
        return "follows", "equal tuning"
    if key == "initial_weights" and is_tuning:
        progress = f"{stage.rpartition('-')[0] or 'pretrain'}.progress"
        return _UNRECORDED if is_unknown(progress) else ("follows", "pre-training")
    if key == "initial_weights" and not shared("init"):
        history = in_parent(f"{stage}.history")
        if first.get(history) and second.get(history) and is_unknown(history):
            return _UNRECORDED
    if key == "history" and is_unknown(name):  # the weights decide if that matters
        return "follows", "the form of its files"
    if key == "plugin" and _is_edited(first[name] or "", second[name] or ""):
        return "confound", "an objective's file was edited"

    causes = [cause for cause in own if key in _role(cause).moves]
    if _role(key).is_shape and "init" in own:
        causes.append("init")
    if key == "train.steps" and shared("train.epochs") not in (None, NONE):
        causes += [cause for cause in own if _role(cause).sizes_epoch]
    for budget in WORK:
        if key in ("train.steps", *WORK) and shared(f"train.{budget}") not in (None, NONE):
            causes += [cause for cause in own if budget in _role(cause).moves and cause not in causes]
    if key == "corpus" and "tokenizer" in own and shared("text"):
        causes.append("tokenizer")
    if key == "model.intermediate" and "model.hidden" in own and _widening(first) == _widening(second):
        causes.append("model.hidden")
    if key == "model.local_theta" and "model.theta" in own and shared("model.window") == NONE:
        causes.append("model.theta")
    if name == "finetune.flops":
        earlier = (cause.removeprefix("pretrain.") for cause in declared)
        causes += [cause for cause in earlier if _role(cause).inherited]
    return ("follows", "; ".join(causes)) if causes else ("confound", "")


def _moves_masks(stage: str, key: str, *runs: Factors) -> bool:
    """SDPA draws attention's dropout for each micro-batch, from the device's own generator."""

    def values(run: Factors, key: str) -> list[str]:
        return re.split(r"[,;]? (?:\+ )?", run.get(f"{stage}.{key}") or "")

    def drops(run: Factors) -> bool:
        is_idle = ["0"] in (values(run, "model.attention_dropout"), values(run, "train.steps"))
        return "sdpa" in values(run, "train.attention") and not is_idle

    def is_split(run: Factors) -> bool:
        sizes, ranks, batches = (
            [int(value) for value in values(run, key) if value.isdecimal()] or [1]
            for key in ("runtime.micro_batch_size", "ranks", "train.batch_size")
        )
        return min(sizes) * min(ranks) < max(batches)

    return all(map(drops, runs)) and (key != "runtime.micro_batch_size" or any(map(is_split, runs)))


def _is_edited(first: str, second: str) -> bool:
    pairs = product(PLUGIN.finditer(first), PLUGIN.finditer(second))
    return any(one["name"] == other["name"] and one[0] != other[0] for one, other in pairs)


def _role(key: str) -> Role:
    return _ROLES.get(key, Role())


def _widening(factors: Factors) -> list[float]:
    inner, hidden = ((factors.get(f"pretrain.model.{key}") or "1").split(" + ") for key in ("intermediate", "hidden"))
    return sorted({int(wide) / int(narrow) for wide, narrow in zip(inner, hidden, strict=False)})
