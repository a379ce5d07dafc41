"""A fine-tuned model's predictions for a file."""

from collections.abc import Sequence
from pathlib import Path

import torch

from paribus.data.io.plurals import counted
from paribus.data.tasks.catalog import GLUE, Column
from paribus.data.tasks.conll import COLUMN, CONLL_NAME, WORD, TaggedWords, is_conll, read_conll
from paribus.data.tasks.text_forms import TEXT_COLUMN
from paribus.data.tasks.text_rows import read_texts
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.device.world import pick_device
from paribus.engine.inference.fp32 import fp32_model
from paribus.engine.inference.prediction_files import conll_text, table_text
from paribus.engine.inference.predictions import predict_examples, require_task
from paribus.engine.model.classifier import TaskHead
from paribus.engine.runs.sources import open_members

_PAIR_COLUMNS = [("text1", "sentence1", "premise"), ("text2", "sentence2", "hypothesis")]


def predict_file(name: str, path: Path, columns: Sequence[str], label: str | None, suffix: str) -> str:
    """The text of a file whose name has that `suffix`. `label` is a CoNLL column to copy beside the predictions."""
    members = open_members(name)
    head = require_task(source := members[0])
    if len(columns) not in (0, head.texts):
        reads = "one column" if head.texts == 1 else "a pair of texts"
        raise UserError(f"{name} reads {reads}, so give --column {'once' if head.texts == 1 else 'twice'}.")
    is_named = bool(columns) and not columns[0].isdigit() and not CONLL_NAME.search(path.name)
    has_words = head.level == "word" and not is_named and is_conll(path)
    if label and not has_words:
        raise UserError("--label is for a CoNLL file, and a model that labels words. Drop it.")
    words = _read_words(path, columns, label and label.lower()) if has_words else TaggedWords()
    texts = words.sentences or read_texts(path, [(column,) for column in columns], say, _usual_columns(head))
    if head.level == "word" and not has_words:
        texts = [tuple(text.split()) for (text,) in texts]

    module = fp32_model(members, pick_device("auto", fall_back=True))
    predictions = predict_examples(module, source, source.task_tokenizer(), texts, say)
    if isinstance(predictions, torch.Tensor):
        return table_text(texts, predictions.cpu().numpy(), head.labels, "," if suffix == ".csv" else "\t")
    chosen = [head.labels[index] for index in torch.cat(predictions).argmax(1).tolist()]
    form = "CoNLL" if has_words else "text, split at spaces"
    say(f"Read {path} as {form}: {counted(len(chosen), 'word')} in {counted(len(texts), 'sentence')}.")
    exact, safe = (conll_text(texts, *filter(None, [words.labels, chosen]), verbatim=each) for each in (True, False))
    if CONLL_NAME.search(suffix):
        return exact
    if safe != exact:
        say("Some words were made safe for a spreadsheet. To keep them as they are, give --out a name in .conll.")
    return safe


def _usual_columns(head: TaskHead) -> Sequence[Column]:
    usual = [TEXT_COLUMN] if head.texts == 1 else _PAIR_COLUMNS
    own = GLUE[head.task].text_columns if head.task in GLUE else usual
    return [tuple(dict.fromkeys(first + others)) for first, others in zip(own, usual, strict=True)]


def _read_words(path: Path, columns: Sequence[str], label: str | None) -> TaggedWords:
    for column in filter(None, [*columns, label]):
        if not COLUMN.fullmatch(column):
            raise UserError(f"{path} is a CoNLL file, so a column is a number from 1, upos or xpos. Found {column!r}.")
    words = read_conll(path, columns[0] if columns else WORD, label)
    for note in words.notes:
        say(note)
    return words
