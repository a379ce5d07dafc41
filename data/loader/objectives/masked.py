from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, Objective, Scorer
from paribus.data.loader.objectives.packed import Packed
from paribus.data.loader.objectives.scorers import PseudoLikelihood


class Masked(Objective):
    """BERT's objective: hide some tokens, and predict each from both sides."""

    title, attention, offset = "A masked language model", "bidirectional", 0
    masks = is_sparse = fills_masks = True
    scorer: Scorer = PseudoLikelihood()

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        inputs, hidden = masking.apply(text)
        return Exercise(inputs, hidden - self.offset, text.tokens[hidden])

    def count_targets(self, text: Packed, masking: Masking) -> int:
        return masking.count(text)


class MaskedNextToken(Masked):
    """The position before a hidden token predicts it, as in a causal model. [CLS] is never hidden, so there is one."""

    title, offset = "A masked next-token model", 1
