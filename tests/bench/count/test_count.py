import json

import pytest
import torch

from paribus.bench.compile.offline import listed_launches
from paribus.bench.count import count
from paribus.bench.count.counted_steps import count_ours, count_stock, counted_workload
from paribus.bench.count.tally import Tally
from paribus.kernels import triton as ops
from paribus.kernels.check.samples import pack
from paribus.kernels.contract.backend import Norm, Tables
from paribus.kernels.contract.dropout import NO_DROPOUT

# The most for BERT-Base at 32 × 512.
LAUNCHES = {"mlm": 330, "l2r": 350, "r2l": 350}
GIGABYTES = {"mlm": 21.5, "l2r": 25.5, "r2l": 25.5}
SMALL = ["model.layers=1", "train.batch_size=2"]


@pytest.mark.parametrize("objectives", [["mlm"], ["l2r", "r2l"]], ids="-".join)
def test_a_step_takes_half_of_stocks_launches_and_bytes_and_never_waits(objectives):
    workloads = {objective: counted_workload("bert-base", [f"objective={objective}"]) for objective in objectives}
    stock = count_stock(workloads[objectives[0]])
    fastest = ("_scaled_dot_product_flash_attention", "native_dropout", "_fused_adamw_")
    assert ([name for name in fastest if not stock.launches[name]], stock.launches["bmm"]) == ([], 0)
    for objective, workload in workloads.items():
        ours = count_ours(workload)
        assert ours.launches.total() <= LAUNCHES[objective] <= stock.launches.total() / 2
        assert round(ours.bytes.total() / 1e9, 1) <= GIGABYTES[objective] <= stock.bytes.total() / 2e9
        assert ours.waits == 0
        assert ours.launches["cublasGemmEx"] > 48  # the GEMMs are counted: each of 12 blocks has 4 in forward alone
        assert 0 < ours.bytes["update_kernel"] / 109.5e6 < 30.1  # for each parameter


@pytest.mark.slow
def test_a_modern_step_takes_fewer_launches_than_stocks_and_never_waits():
    workload = counted_workload("modernbert-base", ["model.layers=2", "train.batch_size=2"])
    ours = count_ours(workload)
    assert (ours.launches.total() < count_stock(workload).launches.total(), ours.waits) == (True, 0)


def test_micro_batches_add_no_wait_and_a_planted_one_is_seen(monkeypatch):
    workload, gelu = counted_workload("bert-tiny", [*SMALL, "runtime.micro_batch_size=1"]), ops.bias_gelu_backward
    assert count_ours(workload).waits == 0
    monkeypatch.setattr(ops, "bias_gelu_backward", lambda grad, *rest: grad[0, 0].item() and gelu(grad, *rest))
    assert count_ours(workload).waits >= 2  # in each of two micro-batches


@pytest.mark.parametrize(
    ("work", "launches", "floats", "waits"),
    [
        (lambda x, _: x.T.reshape(10, 100)[1:].detach().new_empty(5), 0, 0, 0),
        (lambda x, _: x + x, 1, 3000, 0),
        (lambda x, _: x.mul_(2), 1, 2000, 0),
        (lambda x, _: x.half(), 1, 1500, 0),
        (lambda x, _: x @ x.T, 1, 0, 0),
        (lambda x, rows: x.index_select(0, rows), 1, 63, 0),
        (lambda x, _: torch._foreach_mul_([x] * 111, 2), 2, 222_000, 0),
        (lambda x, _: (x.tolist(), torch.ones(2).to(x.device), torch.ones(2).to(x.device, non_blocking=True)), 0, 0, 2),
    ],
)
def test_the_rules_of_counting(work, launches, floats, waits):
    x, rows = torch.empty(100, 10, device="meta"), torch.empty(3, dtype=torch.int32, device="meta")
    with Tally() as tally:
        work(x, rows)
    assert (tally.launches.total(), tally.bytes.total(), tally.waits) == (launches, 4 * floats, waits)


def test_the_further_ops_count_what_they_read_and_write():
    def rows(width, dtype=torch.float16):
        return torch.empty(1 << 16, width, dtype=dtype, device="meta")

    x, stream, vector = rows(768), rows(768, torch.float32), torch.empty(2304, device="meta")
    norm, packing = Norm(vector[:768], vector[:768], 1e-5), pack([512] * 128)
    ids, turns, words = packing.positions, torch.empty(512, 64, device="meta"), Tables(stream, None, None)

    def matrices(op, *arguments):
        tally = Tally()
        with listed_launches(80, tally.add_kernel):
            results = op(*arguments)
        counts.append(round(tally.bytes.total() / x.nbytes, 1))
        return results

    counts = []
    matrices(ops.rotary, rows(2304), turns, ids)
    matrices(ops.rotary_backward, rows(2304), turns, ids)
    matrices(ops.bias_geglu_backward, *matrices(ops.bias_geglu, rows(1536), vector[:1536]))
    _, saved = matrices(ops.stream_norm, x, norm.bias, stream, norm, packing, NO_DROPOUT)
    matrices(ops.stream_norm_backward, x, stream, saved)
    matrices(ops.embedding, ids, ids, words, norm, packing, NO_DROPOUT, x.dtype)
    assert counts == [4, 5, 3, 6, 7, 7, 4]


def test_the_command_reports_by_kernel(tmp_path, capsys):
    count([*SMALL, "objective=r2l"], "bert-tiny", tmp_path)
    ours, stock = json.loads(next(tmp_path.iterdir()).read_text())["results"]
    assert (ours["launches"]["attention_kernel"] > 0, stock["contender"]) == (True, "stock")
    assert ours["python_seconds"] > 0
    assert f"{sum(ours['launches'].values())}" in capsys.readouterr().out
