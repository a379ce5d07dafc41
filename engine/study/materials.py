"""The data of a study: its tasks, its minimal pairs, and the corpora that it opens or prepares."""

from collections.abc import Sequence
from pathlib import Path

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.description import corpus_warnings, describe
from paribus.data.corpus.manifest import MANIFEST, PROGRESS
from paribus.data.demo.python_docs import TEXT, write_python_docs
from paribus.data.demo.toy_tasks import TASKS, write_demo_tasks
from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.prepare.preparation import prepare
from paribus.data.tasks.minimal_pairs import MinimalPairs, read_pairs
from paribus.engine.core.atomic import atomic_folder
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import first_on_machine, say, say_aloud
from paribus.engine.core.token_meter import token_meter
from paribus.engine.finetune.chosen_tasks import EIGHT, tasks_and_folder
from paribus.engine.finetune.splits import Splits
from paribus.engine.study.design import DataChoice, Design
from paribus.engine.study.study_file import CorpusOptions, StudyFile
from paribus.engine.study.study_folder import Folder


def with_demo_tasks(names: Sequence[str], folder: Folder) -> list[str]:
    is_generated = {name: name in TASKS and not Path(name).is_file() for name in names}
    return [str(_demo_data(folder) / f"{name}.yaml") if is_generated[name] else name for name in names]


def _demo_data(folder: Folder) -> Path:
    """The demo's text and tasks are made on the spot, in the study's folder."""
    home, text = folder.path / "demo-data", f"{TEXT}.jsonl"
    folder.claim()
    with folder.lock(home.name):
        if not home.exists():
            with atomic_folder(home) as partial:
                write_python_docs(partial / text)
                write_demo_tasks(partial / text, partial)
    return home


def _is_demo_text(path: Path) -> bool:
    return str(path) == TEXT and not path.exists()


def read_tasks(names: Sequence[str], glue: Path | None) -> list[Splits]:
    """Reports every task that cannot be read, and not only the first."""
    if glue is None and list(names) == EIGHT:
        raise UserError(
            "GLUE's tasks need --glue: the folder that holds their folders. "
            "For other tasks give --tasks, and to pre-train only, --tasks none."
        )
    (tasks, folder), found, faults = tasks_and_folder(names, glue, "--glue"), [], []
    for task in tasks:
        try:
            found.append(Splits.read(task, folder))
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join([*dict.fromkeys(faults), "To go on without a task, name the others with --tasks."]))
    return [splits.with_tests(folder) for splits in found]


def read_pair_sets(paths: Sequence[Path], tasks: Sequence[Splits]) -> list[MinimalPairs]:
    sets = [read_pairs(path) for path in paths]
    names = [splits.task.name for splits in tasks]
    for path, pairs in zip(paths, sets, strict=True):
        if pairs.name in names:
            raise UserError(f"Two evaluations are named {pairs.name}. Give {path} once, under a name of its own.")
        names.append(pairs.name)
    return sets


def corpus_options(file: StudyFile, design: Design, data: Sequence[Path]) -> dict[DataChoice, CorpusOptions]:
    """Of each corpus that a model reads."""
    base = file.corpus.model_copy(update={"inputs": tuple(map(str, data))} if data else {})
    choices = dict.fromkeys(model.data for row in design.rows for model in row.models)
    if data and choices and all("inputs" in dict(choice.options) for choice in choices):
        raise UserError(f"Every system of {file.name} has a corpus of its own, so --data has no use. Drop it.")
    found = {choice: base.model_copy(update=dict(choice.options)) for choice in choices}
    for choice, options in found.items():
        given = "`corpus`" if "inputs" in dict(choice.options) else "--data"
        if not options.inputs:
            raise UserError(f"The study {file.name} needs --data: a corpus, or text to prepare one from.")
        for path in map(Path, options.inputs):
            if not path.exists() and not _is_demo_text(path):
                raise UserError(f"{path} does not exist. Give {given} a corpus, or text to prepare one from.")
            if len(options.inputs) > 1 and _is_corpus(path):
                raise UserError(f"{path} is a prepared corpus, so it must be the only {given}.")
            if "tokenizer" in dict(choice.options) and _is_corpus(path):
                raise UserError(f"{path} is tokenized already. To vary the tokenizer, give {given} the text.")
    return found


def open_corpus(options: CorpusOptions, choice: DataChoice, folder: Folder) -> Corpus:
    inputs = [_demo_data(folder) / f"{TEXT}.jsonl" if _is_demo_text(x) else x for x in map(Path, options.inputs)]
    if _is_corpus(inputs[0]):
        return Corpus.open(inputs[0])
    folder.claim()
    out = folder.corpora / json_digest(choice.label)[:10] if choice.label else folder.path / "corpus"
    with first_on_machine(f"prepare {out}") as is_first, token_meter() as advance:  # it reads all the text and shards
        keys = options.model_dump(exclude={"inputs"})
        keys["lowercase"] = not keys.pop("cased") or bool(dict(choice.options).get("tokenizer"))
        corpus = prepare(inputs, out, **keys, say=say_aloud, advance=advance) if is_first else Corpus.open(out)
    say(describe(corpus))
    if corpus_warnings(corpus):
        say("The options above are those of `paribus prepare`. To use one, run that, and give its corpus as --data.")
    return corpus


def _is_corpus(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / PROGRESS).is_file()
