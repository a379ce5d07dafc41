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
    yield Paragraph("Data", "heading")
    for title, corpus in _corpora(study).items():
        tokens = {split: counts["tokens"] for split, counts in summarize(corpus)["splits"].items()}
        yield Paragraph(
            f"{title}The corpus has {counted(corpus.documents, 'document')}, with {counted(tokens['train'], 'token')} "
            f"for training and {tokens['validation']:,} for validation, in a vocabulary of {corpus.tokenizer.size:,}."
        )
        if notes := sum((report.notes for report in corpus.manifest.inputs), Counter[str]()):
            counts = "; ".join(f"{note}: {count:,}" for note, count in notes.items())
            yield Paragraph(f"In the corpus's inputs: {counts}.", "small")
    sizes = []
    for task in study.tasks:
        found = [system.grids[task.name][0].splits for system in study.systems]
        train = " or ".join(dict.fromkeys(f"{splits.size:,}" for splits in found))
        sizes.append(f"{task.title} {train} and {len(found[0].examples['dev']):,}")
    if sizes:
        yield Paragraph(f"Training and dev examples: {'; '.join(sizes)}.")
    if study.pairs:
        yield Paragraph(f"Minimal pairs: {'; '.join(f'{pairs.name} {len(pairs):,}' for pairs in study.pairs)}.")


def corpus_notes(study: Study) -> Iterator[str]:
    """The warnings of `prepare`. A report holds no path, so an input goes by its last name."""
    for title, corpus in _corpora(study).items():
        warnings = corpus_warnings(corpus, lambda path: Path(path).name)
        if len(warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [f"`paribus inspect` lists all {len(warnings):,} warnings about the corpus."]
        yield from (title + warning for warning in warnings)


def _corpora(study: Study) -> dict[str, Corpus]:
    return {f"With {data.label}: " * bool(data.label): corpus for data, corpus in study.corpora.items()}
