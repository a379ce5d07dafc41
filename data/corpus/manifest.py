"""The description of a corpus that is stored with it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from paribus.data.corpus.shards import damaged
from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest, write_text
from paribus.data.io.plurals import counted
from paribus.data.io.text import READ_AS_WINDOWS_1252

MANIFEST = "manifest.json"
PROGRESS = "progress.json"  # stands in for the manifest until the corpus is whole
VERSION = 1
PAIR = "Megatron pair"  # a form that --form does not change
DROPPED = "skipped characters that the tokenizer has no token for"
MARKUP = "sentences with markup, such as <br> or {{"
SEPARATORS = "sentences with a separator, such as <|endoftext|>"
WORDS, WORD_TOKENS = "words", "tokens of those words"  # a Megatron pair has tokens and no words
RECORDS, LOST_RECORDS = "records", "records that gave no text"

_MEASURES = (WORDS, WORD_TOKENS, RECORDS, LOST_RECORDS)
_USUAL_TOKENS_A_WORD = 1.3  # BERT's on English
_LONG_SENTENCE = 128  # tokens; a GPT corpus stores a whole document as one sentence

Split = Literal["train", "validation"]
R = TypeVar("R", bound="CorpusRecord")


class Recipe(BaseModel):
    """All that decides a corpus's content. Two runs of `prepare` are the same job if their recipes are equal."""

    inputs: str  # a digest of the files' bytes, in order
    tokenizer: str | None  # the fingerprint of a given tokenizer
    train_vocab: int | None
    lowercase: bool
    strip_accents: bool
    language: str
    validation: float
    shard_tokens: int
    overrides: str | None = None  # a digest of each file's --form, --encoding and --text-field, if any has one


class ShardEntry(BaseModel):
    name: str = Field(pattern=r"^[\w-]+(/[\w-]+)*$")  # no extension, and no way out of the corpus's folder
    split: Split
    documents: int
    tokens: int
    bin_sha256: str
    idx_sha256: str


class TokenizerEntry(BaseModel):
    source: str
    size: int
    fingerprint: str
    vocabulary_fingerprint: str
    definition_sha256: str
    config_sha256: str


class InputReport(BaseModel):
    """What became of one file or folder that the user named."""

    path: str
    forms: Counter[str] = Counter()  # files of each form
    documents: int = 0
    sentences: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    median_tokens: int = 0  # of a document
    notes: Counter[str] = Counter()  # what was skipped, repaired or noticed, and how often
    measures: Counter[str] = Counter()  # what only the warnings need

    def add(self, counts: Mapping[str, int]) -> None:
        for key, count in counts.items():
            if count:
                (self.measures if key in _MEASURES else self.notes)[key] += count

    def describe(self) -> list[str]:
        forms = ", ".join(form if count == 1 else f"{form} ({count:,} files)" for form, count in self.forms.items())
        return [
            f"{self.path}: {forms or 'no text'}; {amount(self.documents, self.tokens)}, "
            f"median {self.median_tokens:,} a document",
            *(f"  {note}: {count:,}" for note, count in self.notes.items()),
            *(f"  warning: {warning}" for warning in self.warnings()),
        ]

    def warnings(self) -> Iterator[str]:
        notes, measures = self.notes, self.measures
        if self.unknown_tokens > 0.02 * self.tokens:
            share = self.unknown_tokens / self.tokens
            yield f"{share:.0%} of tokens are unknown. Try another --tokenizer, or --train-vocab."
        if self.documents > 1 and self.sentences < 1.2 * self.documents and self.median_tokens < _LONG_SENTENCE:
            advice = "give --form sentence-rows or --form book"
            if PAIR in self.forms:
                advice = "give that text in place of the pair, or write the pair again with longer documents"
            yield (
                "documents look like single sentences, so sequences will be short. "
                f"If the text runs on from one to the next, {advice}."
            )
        if notes[READ_AS_WINDOWS_1252]:
            yield "Windows-1252 suits Western European languages only. For others, give --encoding."
        if notes[DROPPED]:
            yield "this tokenizer loses text. Try another --tokenizer, or --train-vocab."
        if measures[WORD_TOKENS] > 2 * _USUAL_TOKENS_A_WORD * measures[WORDS] > 0:
            yield (
                f"the tokenizer takes {measures[WORD_TOKENS] / measures[WORDS]:.1f} tokens a word, where about "
                f"{_USUAL_TOKENS_A_WORD} is usual. Give a --tokenizer for this language, or a large --train-vocab."
            )
        if measures[LOST_RECORDS] > 0.1 * measures[RECORDS]:
            yield (
                f"{measures[LOST_RECORDS] / measures[RECORDS]:.0%} of records gave no text. If theirs is in another "
                "field, name it with --text-field, or give it one name in all records."
            )
        if notes[SEPARATORS] > 0.1 * self.documents:
            yield "separators such as <|endoftext|> are left in the text. If they end documents, give --form separated."
        if notes[MARKUP] > 0.01 * self.sentences:
            yield (
                f"markup is left in {notes[MARKUP]:,} of {counted(self.sentences, 'sentence')}. "
                "Unless the model should learn it, remove it from the input."
            )


class CorpusRecord(BaseModel):
    """What the manifest and the progress file share."""

    format: Literal["paribus-corpus"] = "paribus-corpus"
    version: int = VERSION
    recipe: Recipe
    inputs: list[InputReport]
    shards: list[ShardEntry] = []

    @classmethod
    def read(cls: type[R], path: Path) -> R:
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise damaged(path, str(error)) from error
        if not isinstance(content, dict) or content.get("format") != "paribus-corpus":
            raise DataError(f"{path} was not written by `paribus prepare`. Give another folder.")
        if content.get("version") != VERSION:
            raise DataError(
                f"{path} has format version {content.get('version')}, and this release reads {VERSION}. "
                "Upgrade paribus."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")


class Manifest(CorpusRecord):
    tokenizer: TokenizerEntry
    fingerprint: str
    in_both_splits: tuple[int, int] | None = None  # held-out documents and their tokens; None if never counted


def amount(documents: int, tokens: int) -> str:
    return f"{counted(documents, 'document')}, {counted(tokens, 'token')}"


def content_fingerprint(tokenizer: TokenizerEntry, shards: list[ShardEntry]) -> str:
    return json_digest([tokenizer.vocabulary_fingerprint, [[s.split, s.bin_sha256, s.idx_sha256] for s in shards]])
