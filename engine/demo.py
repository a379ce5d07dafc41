"""What `make demo` runs: a corpus from Python's own documentation, and a tiny model under each objective."""

import math
from pathlib import Path
from typing import Annotated, get_args

import typer

from paribus.data.objectives import Objective
from paribus.data.prepare import prepare
from paribus.data.python_docs import write_python_docs
from paribus.engine.cli.exits import exit_if_stopped, run_app
from paribus.engine.evaluate import evaluate
from paribus.engine.messages import say
from paribus.engine.pretrain import pretrain
from paribus.engine.recipe import load_settings
from paribus.engine.train.run import Run

VOCABULARY = 4096
SETTINGS = ["train.batch_size=16", "optim.lr=2e-3"]


def demo(out: Annotated[Path, typer.Option(help="The folder for the corpus and the runs.")], steps: int = 400) -> None:
    text = out / "python-docs.jsonl"
    if not text.exists():
        out.mkdir(parents=True, exist_ok=True)
        write_python_docs(text)
    corpus = prepare([text], out / "corpus", train_vocab=VOCABULARY, validation=0.03, say=say)
    say(f"The corpus has {corpus.documents:,} documents and {corpus.tokens:,} tokens.")

    lines = [f"{'objective':<11}{'validation loss':<17}{'initial weights':<17}data order"]
    for objective in get_args(Objective):
        say("")
        settings = load_settings("bert-tiny", [*SETTINGS, f"objective={objective}", f"train.steps={steps}"])
        exit_if_stopped(pretrain(settings, corpus.path, out / objective))
        loss = evaluate(str(out / objective), corpus.path, settings.runtime.validation_sequences).loss
        if record := Run(out / objective).record():
            lines.append(
                f"{objective:<11}{loss:<17.3f}{record.initial_weights_hash[:12]:<17}{record.data_order_hash[:12]}"
            )

    print("", *lines, sep="\n")
    print(f"\nGuessing scores {math.log(corpus.tokenizer.size):.3f}. The hashes show that only the objective differed.")
    print("The losses measure three different tasks, so they do not rank the objectives.")
    print(f"Try: paribus export {out / 'mlm'} --out {out / 'exported'}")


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(demo)
    run_app(app, "python -m paribus.engine.demo")
