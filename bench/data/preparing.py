"""`prepare` beside bare `tokenizers`. Each function here is meant for a process of its own."""

import os
import resource
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tokenizers

from paribus.data.prepare.forms import Context
from paribus.data.prepare.input_files import list_inputs
from paribus.data.prepare.overrides import Overrides
from paribus.data.prepare.preparation import prepare
from paribus.data.prepare.readers import TextFile, find_sources
from paribus.data.tokenizer.tokenizer import DEFINITION
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.resident import peak_resident_bytes

_SENTENCES_AT_ONCE = 4096


@dataclass(frozen=True)
class Usage:
    tokens: int
    seconds: float
    peak_bytes: int  # of the largest process


def texts_in(inputs: Sequence[Path], out: Path) -> list[TextFile]:
    """The files that `prepare` would read."""
    texts = []
    for each in list_inputs(inputs, out):
        for source in find_sources(each, Overrides.parse().readings(each.files), "en"):
            if not isinstance(source, TextFile):
                raise UserError(f"{source.path} is already tokenized, so there is nothing to time. Give text.")
            texts.append(source)
    return texts


def copy_texts(inputs: Sequence[Path], folder: Path, copies: int) -> Path:
    """Real copies, since `prepare` reads a file once however many links lead to it."""
    folder.mkdir()
    for number, text in enumerate(texts_in(inputs, folder) * copies):
        shutil.copyfile(text.path, folder / f"{number:08}-{text.path.name}")
    return folder


def time_prepare(inputs: Sequence[Path], tokenizer: Path, out: Path) -> Usage:
    """All of it: loading the tokenizer, reading, splitting sentences, tokenizing, writing and checksums."""
    start = time.perf_counter()
    tokens = prepare(inputs, out, tokenizer=str(tokenizer)).tokens
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    worker_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1024 if sys.platform == "linux" else 1)
    return Usage(tokens, seconds, max(peak_resident_bytes(), worker_bytes))


def time_prepare_on_one_core(inputs: Sequence[Path], tokenizer: Path, out: Path) -> Usage:
    """With no workers and no threads, as under `taskset`, which only Linux has."""
    os.environ.update(LOKY_MAX_CPU_COUNT="1", TOKENIZERS_PARALLELISM="false")
    return time_prepare(inputs, tokenizer, out)


def time_tokenizers(inputs: Sequence[Path], tokenizer: Path, out: Path) -> Usage:
    """Only the library's fastest call, on the same sentences, which are already in memory."""
    documents = (document for text in texts_in(inputs, out) for document in text.documents(Context("en", Counter())))
    sentences = [sentence for document in documents for sentence in document]
    backend, tokens = tokenizers.Tokenizer.from_file(str(tokenizer / DEFINITION)), 0
    start = time.perf_counter()
    for first in range(0, len(sentences), _SENTENCES_AT_ONCE):
        encodings = backend.encode_batch_fast(sentences[first : first + _SENTENCES_AT_ONCE], add_special_tokens=False)
        tokens += sum(len(encoding.ids) for encoding in encodings)
    return Usage(tokens, time.perf_counter() - start, peak_resident_bytes())
