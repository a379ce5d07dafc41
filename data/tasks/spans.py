"""The spans that a sentence's labels mark, as the CoNLL shared tasks' scorer, conlleval, reads them."""

import re
from collections.abc import Sequence

from seqscore.encoding import REPAIR_CONLL, get_encoding

SPAN_LABEL = re.compile(r"O|[BIESLU]-.+")

_BIO = get_encoding("BIO")
_OPENING, _CLOSING = ("B", "S", "U"), ("E", "L", "S", "U")


def spans_in(labels: Sequence[str]) -> set[object]:
    """Two are equal if they have the same start, end and type. An `I-X` that continues no `X` opens a span."""
    # seqscore mends only BIO, and a model may predict any sequence of BIOES or BILOU.
    as_bio = [
        label
        if label == "O"
        else ("B" if label.startswith(_OPENING) or before.startswith(_CLOSING) else "I") + label[1:]
        for before, label in zip(["O", *labels], labels, strict=False)
    ]
    return set(_BIO.decode_labels(_BIO.repair_labels(as_bio, REPAIR_CONLL)))
