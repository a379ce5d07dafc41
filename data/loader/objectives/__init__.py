"""The objectives by name. All that sets one apart is in its object, so no other code compares names."""

from typing import Literal

from paribus.data.loader.objectives.causal import LeftToRight, RightToLeft
from paribus.data.loader.objectives.masked import Masked, MaskedNextToken
from paribus.data.loader.objectives.objective import Objective

ObjectiveName = Literal["mlm", "l2r", "r2l", "mntp"]
OBJECTIVES: dict[ObjectiveName, Objective] = {
    "mlm": Masked(),
    "l2r": LeftToRight(),
    "r2l": RightToLeft(),
    "mntp": MaskedNextToken(),
}
