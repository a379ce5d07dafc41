import numpy as np

from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, Objective, Totals
from paribus.data.loader.objectives.packed import Packed
from paribus.data.loader.objectives.scorers import PseudoLikelihood

_LEAST_RATE = 0.001  # so that no weight is above 1,000


class Diffusion(Objective):
    """LLaDA's masked diffusion. Each sequence draws its own mask rate, and a target weighs the inverse of that rate."""

    title, attention, offset, fills_masks = "A masked diffusion model", "bidirectional", 0, True
    scorer = PseudoLikelihood()  # its bound on the likelihood takes random draws, whose noise would decide close pairs

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        lots = text.random()
        rates = _LEAST_RATE + (1 - _LEAST_RATE) * lots[text.cu_seqlens[:-1]]  # [CLS] has no other use for its lot
        rows, inputs = np.flatnonzero((lots < rates[text.sequence]) & text.is_ordinary), text.tokens.copy()
        inputs[rows] = text.vocabulary.mask
        return Exercise(inputs, rows, text.tokens[rows], (1 / rates).astype(np.float32)[text.sequence[rows]])

    def totals(self, text: Packed, masking: Masking) -> Totals:
        """The divisor is what the weights add up to on average."""
        return Totals(self.count_targets(text, masking), int(text.is_ordinary.sum()))
