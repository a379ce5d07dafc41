import json
import sys

import pytest
import torch

from paribus.bench import comparison, contenders
from paribus.bench.worker import Timings
from paribus.bench.workload import Workload
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.model.huggingface.write import their_tensors
from paribus.engine.model.inputs import to_device
from tests.support import runs
from tests.support.corpus import make_corpus

TINY = ["model.hidden=32", "train.seq_len=32", "train.precision=fp32", "runtime.device=cpu"]


def bench(*arguments, status=0):
    return runs.finish(
        runs.start(sys.executable, "-m", "paribus.bench", *arguments, "--recipe", "bert-tiny", *TINY), status
    )


def test_step_runs_contenders_in_processes_and_writes_json(tmp_path):
    printed = bench("step", "objective=r2l", "--peers", "tuned", "--rounds", 1, "--steps", 2, "--out", tmp_path).stdout
    (report,) = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert [(row["objective"], row["contender"]) for row in report["results"]] == [("r2l", "paribus"), ("r2l", "tuned")]
    assert all(row["tokens_per_s"] > 0 and row["peak_mib"] > 0 for row in report["results"])
    assert {"torch", "transformers"} <= report["versions"].keys()
    assert "of ceiling" in printed


def test_profile_accounts_for_the_whole_step(tmp_path):
    report = json.loads(bench("profile", "--out", tmp_path, "--steps", 2, "--json").stdout)
    regions = {row["name"]: row for row in report["regions"]}
    assert (regions["attention"]["calls"], regions["optimizer"]["calls"]) == (4, 2)
    assert regions["everything else"]["share"] > 0
    assert json.loads(next(tmp_path.glob("*.trace.json")).read_text())["traceEvents"]


def test_contenders_alternate_and_figures_are_medians(monkeypatch):
    order = []

    def time(name, *_):
        order.append(name)
        return Timings([1.0, 2.0, 50.0] if name == "a" else [4.0] * 3, peak_bytes=3 << 20, matmul_flops=1e9)

    monkeypatch.setattr(comparison, "time_in_new_process", time)
    workload = Workload.parse("bert-tiny", TINY, None)
    a, b = comparison.compare(workload, ["a", "b"], rounds=2, warmup=1, steps=3)
    assert order == ["a", "b", "b", "a"]
    assert (a.tokens_per_s, b.tokens_per_s, b.quartiles, b.peak_mib, b.fill) == (64, 32, (32, 32), 3, 1)
    assert b.ceiling_share == pytest.approx(pretraining_flops(workload.shape, "mlm", workload.steps(1)[0]) / 4e9)


@pytest.mark.parametrize(("objective", "mflop"), [("mlm", 588), ("r2l", 682)])
def test_flops_of_bert_base(objective, mflop):
    workload = Workload.parse("bert-base", [f"objective={objective}"], None)
    (step,) = workload.steps(1)
    assert pretraining_flops(workload.shape, objective, step) / step.tokens / 1e6 == pytest.approx(mflop, abs=1)


@pytest.mark.parametrize(("objective", "mode"), [("mlm", "stock"), ("mlm", "tuned"), ("l2r", "stock")])
def test_the_peer_computes_our_loss_on_partly_filled_batches(objective, mode, tmp_path):
    workload = Workload.parse("bert-tiny", [*TINY, f"objective={objective}"], make_corpus(tmp_path).path)
    ours, peer, (step,) = (
        contenders.our_trainer(workload).module.eval(),
        contenders._Peer(mode, workload),
        workload.steps(1),
    )
    peer._model.eval().load_state_dict(their_tensors(ours.state_dict()), strict=False)
    (batch,) = step.micro_batches
    assert len(batch.tokens) < 4 * 32
    torch.testing.assert_close(
        peer._loss(*peer._padded(batch)), ours(to_device(batch, workload.device), 1 / step.targets)
    )
