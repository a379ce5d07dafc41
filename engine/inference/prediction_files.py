"""Predictions as text: a table with a row for each example, or CoNLL with a line for each word."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from paribus.engine.core.display import one_line

_RUNS_IN_A_SPREADSHEET = re.compile(r'[=@"]|[+-](?!\d*\.?\d+$)')  # a quote could hide any of the others


def table_text(
    texts: Sequence[Sequence[str]], predictions: NDArray[np.float32], labels: Sequence[str], delimiter: str
) -> str:
    """The texts, the prediction, and the probability of each label."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
    columns = ["text"] if len(texts[0]) == 1 else ["text1", "text2"]
    writer.writerow([*columns, "prediction", *(f"p({one_line(label)})" for label in labels)])
    for example, row in zip(texts, predictions, strict=True):
        answer = [_inert(labels[row.argmax()]), *map(decimal, row)] if labels else [decimal(row)]
        writer.writerow([*map(_inert, example), *answer])
    return output.getvalue()


def conll_text(sentences: Sequence[Sequence[str]], *columns: Iterable[str], verbatim: bool = False) -> str:
    """Each of the `columns` has a label for every word. conlleval takes the last two as the true and the predicted."""
    labels, lines = zip(*columns, strict=True), list[str]()
    for sentence in sentences:
        rows = ((word, *next(labels)) for word in sentence)
        lines += ["\t".join(row if verbatim else map(_one_word, row)) for row in rows] + [""]
    return "".join(f"{line}\n" for line in lines)


def decimal(value: np.float32) -> str:
    """All the digits that tell two scores apart, so that the file ranks them as the model did."""
    return np.format_float_positional(value, trim="0")


def _inert(text: str) -> str:
    text = one_line(text)
    return f"'{text}" if _RUNS_IN_A_SPREADSHEET.match(text) else text


def _one_word(text: str) -> str:
    """Some scorers split a line at any space."""
    return _inert(text).replace(" ", "_") or "_"
