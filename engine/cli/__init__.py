"""The `paribus` command. Each subcommand is a thin module that imports its work when it runs."""

from paribus.engine.cli.app import make_app
from paribus.engine.cli.compare import compare
from paribus.engine.cli.doctor import doctor
from paribus.engine.cli.embed import embed
from paribus.engine.cli.ensemble import ensemble
from paribus.engine.cli.evaluate import evaluate
from paribus.engine.cli.exits import run_app
from paribus.engine.cli.export import export
from paribus.engine.cli.finetune import finetune
from paribus.engine.cli.fit import fit
from paribus.engine.cli.glue import glue
from paribus.engine.cli.inspect import inspect
from paribus.engine.cli.new import new
from paribus.engine.cli.predict import predict
from paribus.engine.cli.prepare import prepare
from paribus.engine.cli.pretrain import pretrain
from paribus.engine.cli.status import status
from paribus.engine.cli.study import study
from paribus.engine.cli.submit import submit
from paribus.engine.cli.tidy import tidy

app = make_app(
    "Pre-train one Transformer under several objectives, all else equal, and compare them.",
    [
        *(prepare, inspect, pretrain, evaluate, embed, export),
        *(finetune, predict, glue, ensemble, submit),
        *(new, study, status, tidy, fit, compare, doctor),
    ],
)


def main() -> None:
    run_app(app, "paribus")
