import typer

from paribus.bench.compile import compile_kernels
from paribus.bench.count import count
from paribus.bench.data import data
from paribus.bench.gpu_report import gpu_report
from paribus.bench.ops import ops
from paribus.bench.profile import profile
from paribus.bench.scaling import scaling
from paribus.bench.step import step
from paribus.engine.cli.exits import run_app

app = typer.Typer(
    help="Measure the engine.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (step, ops, profile, scaling, data, count, gpu_report):
    app.command()(command)
app.command("compile")(compile_kernels)

if __name__ == "__main__":
    run_app(app, "python -m paribus.bench")
