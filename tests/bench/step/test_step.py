import json
import sys

import pytest
import torch

from paribus.bench.harness import comparison, contenders
from paribus.bench.harness.peer import Peer, padded
from paribus.bench.harness.workload import Workload
from paribus.bench.scaling.sweep import variations
from paribus.engine.core.exceptions import TrainingError
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.model.huggingface.write import their_tensors
from paribus.engine.model.inputs import to_device
from paribus.engine.model.weights import member_of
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
    assert [len(row["leads"]) for row in report["results"]] == [0, 1]
    assert {"torch", "transformers"} <= report["versions"].keys()
    assert "% of GEMM peak" in printed


def test_our_memory_does_not_count_what_only_the_peer_imports():
    code = f"""
import sys
from paribus.bench.harness import worker
next(worker._time_turns(worker.Entrant("paribus", worker.Workload.parse("bert-tiny", {TINY})), [1], False))
print({{"torch._dynamo", "transformers"}} & sys.modules.keys())"""
    assert runs.finish(runs.start(sys.executable, "-c", code), 0).stdout == "set()\n"


def test_the_peer_says_in_a_line_why_it_could_not_be_compiled():
    def fail(_):
        raise torch._dynamo.exc.TorchDynamoException("No compiler.\nA long trace")

    workload = Workload.parse("bert-tiny", TINY)
    peer, (step,) = Peer("tuned", workload), workload.steps(1)
    peer.loss = fail
    with pytest.raises(TrainingError, match=r"^torch.compile failed: No compiler.$"):
        peer.ready(step)()


def test_profile_accounts_for_the_whole_step(tmp_path):
    report = json.loads(bench("profile", "--out", tmp_path, "--steps", 2, "--json").stdout)
    regions = {row["name"]: row for row in report["regions"]}
    assert (regions["attention"]["calls"], regions["update"]["calls"]) == (4, 2)
    assert regions["everything else"]["share"] > 0
    assert json.loads(next(tmp_path.glob("*.trace.json")).read_text())["traceEvents"]


@pytest.mark.parametrize(("objective", "mflop"), [("mlm", 588), ("r2l", 682)])
def test_flops_of_bert_base(objective, mflop):
    workload = Workload.parse("bert-base", [f"objective={objective}"], None)
    (step,) = workload.steps(1)
    assert pretraining_flops(workload.shape, objective, step) / step.tokens / 1e6 == pytest.approx(mflop, abs=1)
    assert workload.flops([step]) == [pretraining_flops(workload.shape, objective, step)]


@pytest.mark.parametrize(("objective", "mode"), [("mlm", "stock"), ("mlm", "tuned"), ("l2r", "stock")])
def test_the_peer_computes_our_loss_on_partly_filled_batches(objective, mode, tmp_path):
    workload = Workload.parse("bert-tiny", [*TINY, f"objective={objective}"], make_corpus(tmp_path).path)
    ours, peer, (step,) = (
        contenders.our_trainer(workload).module.eval(),
        Peer(mode, workload),
        workload.steps(1),
    )
    peer.model.eval().load_state_dict(their_tensors(ours.state_dict()), strict=False)
    (batch,) = step.micro_batches
    assert len(batch.tokens) < 4 * 32
    torch.testing.assert_close(
        peer.loss(padded(batch, workload, workload.device)), ours(to_device(batch, workload.device)) / step.targets
    )


@pytest.mark.parametrize("task", ["mrpc", "stsb"])
def test_the_peer_computes_our_fine_tuning_loss_with_dynamic_padding(task):
    workload = Workload.parse("bert-tiny", TINY, task=task)
    ours, peer, (step,) = contenders.our_trainer(workload).module.eval(), Peer("stock", workload), workload.steps(1)
    ours.members[0].classifier.weight.data *= 100  # or the loss would hardly depend on the text
    peer.model.eval().load_state_dict(their_tensors(member_of(ours.state_dict(), 0)))
    (batch,) = step.micro_batches
    theirs = padded(batch, workload, workload.device)
    assert theirs.inputs["input_ids"].shape == (32, max(batch.positions) + 1) < (32, 32)
    torch.testing.assert_close(peer.loss(theirs), ours(to_device(batch, workload.device)) / step.targets)


def test_real_mrpc_is_as_long_as_its_random_stand_in(real_data):
    real, random = (Workload.parse("bert-tiny", [], data, "mrpc").steps(20) for data in (real_data / "glue", None))
    assert sum(step.tokens for step in real) == pytest.approx(sum(step.tokens for step in random), rel=0.05)


def test_scaling_varies_one_thing_at_a_time():
    entries = variations(Workload.parse("bert-tiny", TINY), ranks=6)
    sizes = [(each.ranks, each.workload.micro_batch_size, each.workload.settings.train.seq_len) for each in entries]
    assert sizes[:4] == [(1, 4, 32), (1, 1, 32), (1, 2, 32), (1, 8, 32)]
    assert sizes[4:] == [(1, 8, 16), (1, 16, 8), (2, 4, 32), (4, 4, 32), (6, 4, 32)]


def test_ranks_are_timed_on_the_tokens_of_all(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    entry = variations(Workload.parse("bert-tiny", TINY), ranks=2)[-1]
    first, second = (entry.workload.steps(1, rank, 2)[0].micro_batches[0] for rank in range(2))
    assert len(set(first.keys) | set(second.keys)) == 8
    (result,) = comparison.compare([entry], [], comparison.Method(rounds=1, warmup=0, steps=2, apart=False))
    assert (result.ranks, result.batch_size, result.fill) == (2, 8, 1)
    assert result.tokens_per_s > 0
