"""Turn raw text into a corpus."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.manifest import (
    MANIFEST,
    PROGRESS,
    CorpusRecord,
    InputReport,
    Manifest,
    Recipe,
    Split,
    TokenizerEntry,
    content_fingerprint,
)
from paribus.data.corpus.overlap import in_both_splits
from paribus.data.corpus.shards import Shard
from paribus.data.io.errors import DataError
from paribus.data.io.files import PARTIAL, file_digest, json_digest
from paribus.data.io.plurals import counted
from paribus.data.prepare.blocks import Block, batches, file_cost, map_blocks
from paribus.data.prepare.forms import Context
from paribus.data.prepare.input_files import Input, list_inputs
from paribus.data.prepare.megatron import Pair, check_pairs, is_index
from paribus.data.prepare.overrides import Overrides, Reading
from paribus.data.prepare.readers import Source, TextFile, find_sources
from paribus.data.prepare.workers import Workers, start_workers, worker_count
from paribus.data.prepare.writer import CorpusWriter, Progress
from paribus.data.tokenizer import wordpiece
from paribus.data.tokenizer.tokenizer import CONFIG, DEFINITION, Tokenizer, has_tokenizer, tokenizer_files

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"

_LOCK = ".prepare.lock"
_LOOK_COST = 1 << 16  # telling a file's form takes at most about as long as tokenizing this many bytes


def prepare(
    inputs: Sequence[Path],
    out: Path,
    *,
    tokenizer: str | None = None,
    train_vocab: int | None = None,
    validation: float = 0.01,
    language: str = "en",
    lowercase: bool = True,
    strip_accents: bool = False,
    overrides: Overrides | None = None,
    shard_tokens: int = 1 << 27,
    say: Callable[[str], None] = lambda message: None,
    advance: Callable[[int], None] = lambda tokens: None,
) -> Corpus:
    """Make the corpus `out`, or finish it, or open it if these inputs and options have already made it.

    `language` chooses the rules for splitting sentences; `lowercase` and `strip_accents` shape a trained vocabulary.
    `overrides` replace guesses about the files.
    `say` gets notes for the user, and `advance` the number of tokens written so far.
    """
    _check_options(tokenizer, train_vocab, validation)
    if train_vocab is None and (strip_accents or not lowercase):
        raise DataError("--cased and --strip-accents need --train-vocab: a given tokenizer has its own rules.")
    language = _language_code(language)
    with _explained(out), ExitStack() as stack:
        _earlier_run(out)
        if any(path.resolve() == out.resolve() for path in inputs):
            raise DataError(f"{out} is both an input and --out. Choose a new folder for --out.")
        listed = list_inputs(inputs, out)
        paths, reports = [path for each in listed for path in each.files], [each.report for each in listed]
        readings = (overrides or Overrides.parse()).readings(paths)
        if tokenizer is None and (index := next(filter(is_index, paths), None)):
            raise _needs_its_tokenizer(index)
        name = DEFAULT_TOKENIZER if tokenizer is None else tokenizer
        given = Tokenizer.load(name) if train_vocab is None else None  # first, since looking at files takes long

        sources = _find_sources(listed, readings, language)
        files = list(chain.from_iterable(sources))
        if given and (pairs := [source for source in files if isinstance(source, Pair)]):
            check_pairs(pairs, given, say)
        elif not _has_text(files, language):
            raise _no_text(reports)

        stack.enter_context(_claimed(out, say))
        recipe = Recipe(
            inputs=json_digest([[file_digest(file) for each in group for file in each.files] for group in sources]),
            tokenizer=given.fingerprint if given else None,
            train_vocab=train_vocab,
            lowercase=lowercase,
            strip_accents=strip_accents,
            language=language,
            validation=validation,
            shard_tokens=shard_tokens,
            overrides=_readings_digest([readings[source.path] for source in files]),
        )
        state = _earlier_run(out) or Progress(recipe=recipe, inputs=reports, lengths=[Counter() for _ in listed])
        _check_same_job(out, state.recipe, recipe)
        if isinstance(state, Progress):
            _check_same_forms(out, state.inputs, reports)
            workers = stack.enter_context(start_workers(worker_count(sum(map(file_cost, paths))), preload=__name__))
            if state.shards:
                _check_finished_shards(out, state)
                say(f"Continuing {out} after {counted(sum(entry.tokens for entry in state.shards), 'token')}.")
            state.write(out / PROGRESS)
            if not has_tokenizer(out):
                (given or _train(workers, files, recipe, say)).save(out)
            stored = Tokenizer.load(out)
            CorpusWriter(out, sources, stored, state, workers).run(advance)
            _write_manifest(out, state, stored, name if given else "trained")
        else:
            Corpus.open(out).verify()
            say(f"{out} is already prepared from these inputs.")
        if (out / PROGRESS).exists():  # asking first leaves a finished corpus free to be read-only
            (out / PROGRESS).unlink()
    return Corpus.open(out)


@contextmanager
def _explained(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot prepare {out}: {error}. Mend that and run the command again to continue.") from error


def _check_options(tokenizer: str | None, train_vocab: int | None, validation: float) -> None:
    if tokenizer is not None and train_vocab is not None:
        raise DataError("Got both --tokenizer and --train-vocab. Give one of them.")
    if train_vocab is not None and not wordpiece.MIN_SIZE <= train_vocab <= wordpiece.MAX_SIZE:
        raise DataError(
            f"--train-vocab is {train_vocab}. It must be from {wordpiece.MIN_SIZE} to {wordpiece.MAX_SIZE:,}."
        )
    if not 0 <= validation < 1:
        raise DataError(f"--validation is {validation}. It is a fraction of the documents: at least 0 and below 1.")


def _language_code(language: str) -> str:
    """The splitter takes English rules for whatever it does not know, `DE` and `de-AT` included."""
    if not (code := re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9]+)*", language.lower())):
        raise DataError(f"--language is '{language}'. Give an ISO 639 code, such as de, hi or vi.")
    return code[1]


def _needs_its_tokenizer(index: Path) -> DataError:
    beside = " or ".join(map(str, tokenizer_files(index.parent)))
    return DataError(
        f"{index} is a Megatron pair, which holds ids and no text. Give the --tokenizer that it was made with"
        + (f", perhaps {beside}." if beside else ".")
    )


def _readings_digest(readings: Sequence[Reading]) -> str | None:
    values = [astuple(reading) for reading in readings]
    return json_digest(values) if any(map(any, values)) else None


def _earlier_run(out: Path) -> CorpusRecord | None:
    """What an earlier `prepare` left in `out`. Refuses a folder that holds anything else."""
    if (out / MANIFEST).is_file():
        return Manifest.read(out / MANIFEST)
    if (out / PROGRESS).is_file():
        return Progress.read(out / PROGRESS)
    if out.exists() and (not out.is_dir() or {file.name for file in out.iterdir()} - {_LOCK, PROGRESS + PARTIAL}):
        raise DataError(f"{out} exists and is not a corpus. Choose a new or empty folder for --out.")
    return None


@contextmanager
def _claimed(out: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Be the only process that writes `out`."""
    if (out / MANIFEST).is_file():
        yield
        return
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process that is preparing {out}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _check_same_job(out: Path, stored: Recipe, wanted: Recipe) -> None:
    digests = {"inputs": "inputs", "tokenizer": "tokenizer", "overrides": "--form, --encoding or --text-field"}
    differences = [
        f"different {digests[key]}" if key in digests else f"{key} {old}, not {new}"
        for key, old in stored
        if old != (new := getattr(wanted, key))
    ]
    if differences:
        raise DataError(f"{out} was started with {'; '.join(differences)}. Choose another --out, or delete this one.")


def _check_same_forms(out: Path, stored: Sequence[InputReport], found: Sequence[InputReport]) -> None:
    """The place at which to continue is a document's number, which means another place in another form."""
    for old, new in zip(stored, found, strict=True):
        if old.forms != new.forms:
            raise DataError(f"{out} was started by a release that read {new.path} in another form. Choose a new --out.")


def _check_finished_shards(out: Path, progress: Progress) -> None:
    """Now, and not after the hours that the other shards may take."""
    for entry in progress.shards:
        for suffix, digest in ((".bin", entry.bin_sha256), (".idx", entry.idx_sha256)):
            if not (path := out / f"{entry.name}{suffix}").is_file() or file_digest(path) != digest:
                raise DataError(f"{path} was lost or changed after it was written. Delete {out} and prepare it again.")


def _find_sources(listed: Sequence[Input], readings: dict[Path, Reading], language: str) -> list[list[Source]]:
    """`find_sources` for each input, a batch of its files at a time."""
    count = worker_count(sum(min(file_cost(file), _LOOK_COST) for each in listed for file in each.files))
    tasks = (
        (number, replace(each, files=files, report=InputReport(path="")), {file: readings[file] for file in files})
        for number, each in enumerate(listed)
        for files in batches(each.files, file_cost)
    )
    sources: list[list[Source]] = [[] for _ in listed]
    with start_workers(count, preload=__name__) as workers:
        for number, found, report in workers.map(partial(_find_in_batch, language), tasks):
            sources[number] += found
            listed[number].report.forms += report.forms
            listed[number].report.notes += report.notes
    return sources


def _find_in_batch(
    language: str, task: tuple[int, Input, dict[Path, Reading]]
) -> tuple[int, list[Source], InputReport]:
    number, input_, readings = task
    return number, find_sources(input_, readings, language), input_.report


def _has_text(files: Sequence[Source], language: str) -> bool:
    texts = (source for source in files if isinstance(source, TextFile))
    documents = (document for text in texts for document in text.documents(Context(language, Counter())))
    return any(map(str.strip, chain.from_iterable(documents)))


def _split(language: str, block: Block) -> list[str]:
    return [sentence for span in block for sentence in span.sentences(language)]


def _train(workers: Workers, files: Sequence[Source], recipe: Recipe, say: Callable[[str], None]) -> Tokenizer:
    assert recipe.train_vocab is not None
    say(f"Training a vocabulary of {recipe.train_vocab:,} tokens.")
    texts = enumerate(source for source in files if isinstance(source, TextFile))
    sentences = map_blocks(workers, partial(_split, recipe.language), texts, recipe.language, start=(0, 0))
    sample = wordpiece.sample_evenly(sentences)
    backend = wordpiece.train_wordpiece(
        sample, recipe.train_vocab, lowercase=recipe.lowercase, strip_accents=recipe.strip_accents
    )
    tokenizer = Tokenizer(backend.to_str())
    if tokenizer.size < recipe.train_vocab:
        say(f"The text has words for only {tokenizer.size:,} tokens.")
    return tokenizer


def _write_manifest(out: Path, progress: Progress, tokenizer: Tokenizer, source: str) -> None:
    if not progress.shards:
        raise _no_text(progress.inputs)
    for report, lengths in zip(progress.inputs, progress.lengths, strict=True):
        report.median_tokens = _median(lengths)
    entry = TokenizerEntry(
        source=source,
        size=tokenizer.size,
        fingerprint=tokenizer.fingerprint,
        vocabulary_fingerprint=tokenizer.vocabulary_fingerprint,
        definition_sha256=file_digest(out / DEFINITION),
        config_sha256=file_digest(out / CONFIG),
    )
    train, validation = (
        [Shard.open(out / shard.name) for shard in progress.shards if shard.split == split] for split in get_args(Split)
    )
    Manifest(
        recipe=progress.recipe,
        inputs=progress.inputs,
        shards=progress.shards,
        tokenizer=entry,
        fingerprint=content_fingerprint(entry, progress.shards),
        in_both_splits=in_both_splits(train, validation),
    ).write(out / MANIFEST)


def _median(counts: Counter[int]) -> int:
    values, total = sorted(counts), counts.total()
    seen = accumulate(counts[value] for value in values)
    return next((value for value, count in zip(values, seen, strict=True) if 2 * count >= total), 0)


def _no_text(reports: Sequence[InputReport]) -> DataError:
    lines = [line for report in reports for line in report.describe()]
    return DataError("\n".join(["Found no text in the inputs. Give files that hold some.", *lines]))
