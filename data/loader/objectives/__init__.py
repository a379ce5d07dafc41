"""The objectives by name. All that sets one apart is in its object, so no other code compares names."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from paribus.data.loader.objectives import notation
from paribus.data.loader.objectives.causal import LeftToRight, RightToLeft
from paribus.data.loader.objectives.detection import ReplacedTokenDetection
from paribus.data.loader.objectives.diffusion import Diffusion
from paribus.data.loader.objectives.masked import Masked, MaskedNextToken
from paribus.data.loader.objectives.mixture import MAX_PARTS, Mixture
from paribus.data.loader.objectives.objective import Objective
from paribus.data.loader.objectives.plugged import Declaration, Plugged
from paribus.data.loader.objectives.prefix import PrefixLM

OBJECTIVES: dict[str, Objective] = {
    "mlm": Masked(),
    "l2r": LeftToRight(),
    "r2l": RightToLeft(),
    "mntp": MaskedNextToken(),
    "prefix": PrefixLM(),
    "diffusion": Diffusion(),
    "electra": ReplacedTokenDetection(),
}
COMBINABLE = [name for name, objective in OBJECTIVES.items() if not objective.detects]  # they train the same model
DECLARED: dict[str, Declaration] = {}  # by the plug-ins of this process, under their full names


def objective_named(name: str) -> Objective:
    if notation.is_mapping(name):
        return Mixture([(notation.plain(part), objective_named(part), weight) for part, weight in notation.pairs(name)])
    if plugin := notation.PLUGIN.fullmatch(name):
        return Plugged(name, OBJECTIVES[plugin["like"]], DECLARED.get(name))
    return OBJECTIVES[name]


def _single(name: str) -> str:
    known = {name: name for name in OBJECTIVES} | {notation.plain(name): name for name in DECLARED}
    if (plugin := notation.PLUGIN.fullmatch(name)) and plugin["like"] in COMBINABLE:
        return name
    if name.lower() in known:
        return known[name.lower()]
    if ":" in name:  # a shell makes two words of {a:1,b:2}
        raise ValueError("should stand in braces, and on the command line in quotes too: '{mntp: 15, l2r: 1}'")
    raise ValueError(f"should name one of {', '.join(known)}, or an objective of a --plugin")


def combined(value: Any) -> list[tuple[str, float]]:
    """The full names and the numbers of a mixture or of phases."""
    pairs = [(_single(name), number) for name, number in notation.pairs(str(value))]
    if apart := [name for name, _ in pairs if objective_named(name).detects]:
        raise ValueError(f"should not combine {apart[0]} with others, since that trains another model")
    return pairs


def _canonical(value: Any) -> str:
    """One spelling for each objective, so that equal runs have equal settings."""
    if not notation.is_mapping(text := str(value)):
        return _single(text)
    parts = sorted(combined(text), key=lambda part: (-part[1], part[0]))
    if not len(parts) == len(dict(parts)) <= MAX_PARTS:
        raise ValueError(f"should name each objective once, and at most {MAX_PARTS}")
    return notation.mapping(parts) if parts[1:] else parts[0][0]


ObjectiveName = Annotated[str, BeforeValidator(_canonical)]
