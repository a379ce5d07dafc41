from paribus.bench.compile import compile
from paribus.bench.count import count
from paribus.bench.data import data
from paribus.bench.gpu_report import gpu_report
from paribus.bench.ops import ops
from paribus.bench.profile import profile
from paribus.bench.scaling import scaling
from paribus.bench.score import score
from paribus.bench.step import step
from paribus.engine.cli.app import make_app
from paribus.engine.cli.exits import run_app

app = make_app("Measure the engine.", [step, ops, profile, scaling, score, data, count, gpu_report, compile])

if __name__ == "__main__":
    run_app(app, "python -m paribus.bench")
