import numpy as np

import paribus


@paribus.objective(like="mlm")
def rare(text, mask):
    """Hide rare tokens more often. In a WordPiece vocabulary, those have the higher ids."""
    chance = 2 * mask.rate * text.tokens / text.vocabulary.size
    rows = np.flatnonzero((text.random() < chance) & text.is_ordinary)
    inputs = text.tokens.copy()
    inputs[rows] = text.vocabulary.mask
    return inputs, rows, text.tokens[rows]
