"""Was all else equal? Each difference between runs is declared, follows from one that is, or confounds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations
from typing import Literal, get_args

from paribus.engine.audit.factors import NONE, UNKNOWN, Factors
from paribus.engine.config.settings import INHERITED_KEYS, SHAPE_KEYS
from paribus.engine.core.exceptions import UserError

Verdict = Literal["confound", "declared", "follows", "rounding"]  # the gravest first

_AMOUNT = ("tokens", "flops")
_BATCHES = ("data_order", *_AMOUNT)
_EPOCH = ("corpus", "tokenizer", "train.batch_size", "train.seq_len", "train.share", "train.max_rows")  # its length
_ROUNDING = ("runtime", "device", "ranks", "libraries", "code")

# What cannot stay the same when a factor of its own stage changes.
_EFFECTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*_EPOCH, "task"], _BATCHES),
    **dict.fromkeys(SHAPE_KEYS, ("initial_weights", "flops")),
    **dict.fromkeys(["train.share", "train.max_rows"], ("task", *_BATCHES)),
    "corpus": ("text", *_BATCHES),
    "objective": ("flops",),
    "seed": ("initial_weights", *_BATCHES),
    "init": ("initial_weights", "flops", *SHAPE_KEYS),
    "tokenizer": ("initial_weights", *_BATCHES),
    "train.steps": ("train.epochs", *_AMOUNT),
    "train.epochs": ("train.steps", *_AMOUNT),
    "progress": _AMOUNT,
    "code": ("numerics",),
    "models": ("model.combine", "flops"),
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
        declared = [each.factor.partition(".")[2] for each in self.differences if each.verdict == "declared"]
        apart = f", apart from {', '.join(dict.fromkeys(declared))}" if declared else ""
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
            keys = sorted({name.partition(".")[2] for name in names})
            ending = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = (ending or get_close_matches(key[:100], keys, n=1, cutoff=0))[0]
            raise UserError(f"--vary {key[:100]} names no factor of these runs. The nearest is {nearest}.")


def audit(runs: Mapping[str, Factors], vary: Sequence[str]) -> Audit:
    """Judges every pair of runs, so a difference is excused only by what differs between those two."""
    names = list(dict.fromkeys(name for factors in runs.values() for name in factors))
    filled = [dict.fromkeys(names, UNKNOWN) | factors for factors in runs.values()]
    judged: dict[str, list[tuple[Verdict, str]]] = {name: [] for name in names}
    for first, second in combinations(filled, 2):
        differing = [name for name in names if first[name] != second[name] and first[name] and second[name]]
        declared = [name for name in differing if any(_covers(key, name) for key in vary)]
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


def _judge(name: str, declared: Sequence[str], first: Factors, second: Factors) -> tuple[Verdict, str]:
    stage, _, key = name.partition(".")

    def shared(key: str) -> str | None:
        return value if (value := first.get(f"{stage}.{key}")) == second.get(f"{stage}.{key}") else None

    if key.partition(".")[0] in _ROUNDING or (key == "init" and shared("initial_weights")):
        return "rounding", ""
    if key == "text" and shared("corpus"):
        return "follows", "the form of its files"
    if name == "pretrain.optim.lr" and shared("tuning_trials") not in (None, NONE):
        return "follows", "equal tuning"
    if key == "initial_weights" and stage != "pretrain":
        if any(UNKNOWN in (factors.get("pretrain.progress") or "") for factors in (first, second)):
            return "confound", "only a run or a checkpoint records how a model was pre-trained"
        return "follows", "pre-training"

    own = [cause.partition(".")[2] for cause in declared if cause.startswith(f"{stage}.")]
    causes = [cause for cause in own if key in _EFFECTS.get(cause, ())]
    if key == "train.steps" and shared("train.epochs") not in (None, NONE):
        causes += [cause for cause in own if cause in _EPOCH]
    if key == "corpus" and "tokenizer" in own and shared("text"):
        causes.append("tokenizer")
    if key == "model.intermediate" and "model.hidden" in own and _widening(first) == _widening(second):
        causes.append("model.hidden")
    if name == "finetune.flops":
        earlier = (cause.removeprefix("pretrain.") for cause in declared)
        causes += [cause for cause in earlier if cause in INHERITED_KEYS]
    return ("follows", "; ".join(causes)) if causes else ("confound", "")


def _widening(factors: Factors) -> list[float]:
    inner, hidden = ((factors.get(f"pretrain.model.{key}") or "1").split(" + ") for key in ("intermediate", "hidden"))
    return sorted({int(wide) / int(narrow) for wide, narrow in zip(inner, hidden, strict=False)})
