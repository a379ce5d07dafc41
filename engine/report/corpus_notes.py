"""What the report says of a study's data."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import corpus_warnings, summarize
from paribus.data.io.plurals import counted
from paribus.engine.report.document import Paragraph
from paribus.engine.study.planning import Study

_MOST_WARNINGS = 10  # a corpus may have thousands of inputs


def data_overview(study: Study) -> Iterator[Paragraph]:
    corpus, sizes = study.corpus, []
    for task in study.tasks:
        found = [system.grids[task.name][0].splits for system in study.systems]
        train = " or ".join(dict.fromkeys(f"{splits.size:,}" for splits in found))
        sizes.append(f"{task.title} {train} and {len(found[0].dev_labels):,}")
    tokens = {split: counts["tokens"] for split, counts in summarize(corpus)["splits"].items()}
    yield Paragraph(
        f"The corpus has {counted(corpus.documents, 'document')}, with {counted(tokens['train'], 'token')} for "
        f"training and {tokens['validation']:,} for validation, in a vocabulary of {corpus.tokenizer.size:,}."
        + (f" Training and dev examples: {'; '.join(sizes)}." if sizes else "")
    )
    if notes := sum((report.notes for report in corpus.manifest.inputs), Counter[str]()):
        counts = "; ".join(f"{note}: {count:,}" for note, count in notes.items())
        yield Paragraph(f"In the corpus's inputs: {counts}.", "small")


def corpus_notes(corpus: Corpus) -> list[str]:
    """The warnings of `prepare`. A report holds no path, so an input goes by its last name."""
    warnings = corpus_warnings(corpus, lambda path: Path(path).name)
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"`paribus inspect` lists all {len(warnings):,} warnings about the corpus."]
    return warnings
