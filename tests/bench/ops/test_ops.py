import json
from unittest import mock

import pytest
import torch

from paribus.bench.harness import ceiling
from paribus.bench.harness.workload import Workload
from paribus.bench.ops import ops, timing
from paribus.bench.ops.cases import Cases
from paribus.kernels import cpu
from paribus.kernels.check.oracle import tensors_in
from paribus.kernels.contract.backend import OP_NAMES
from tests.bench.step.test_step import TINY
from tests.support.ops import assert_near


@pytest.mark.parametrize("switches", [[], ["model.position=rotary", "model.mlp=geglu"]], ids=["bert", "switched"])
def test_both_sides_of_each_case_compute_the_same(switches):
    workload = Workload.parse(
        "bert-tiny", [*TINY, *switches, "model.dropout=0", "model.attention_dropout=0", "optim.weight_decay=0"]
    )
    for case in Cases(workload, cpu):
        if case.name != "attention, reverse":  # SDPA stands in for it with the causal mask
            ours, backward = case.ours(*(x.clone() for x in case.inputs))
            theirs, their_backward = timing.in_torch(case, *(x.clone() for x in case.inputs))
            grad = torch.randn_like(ours) if "backward" in case.needs else torch.ones([])
            results = tensors_in([ours, backward(grad.clone())]), [theirs, *their_backward(grad)]
            for got, wanted in zip(*results, strict=True):
                assert_near(got, wanted, 1e-5, case.name)


def test_every_op_has_a_case():
    watched = mock.Mock(wraps=cpu)
    for case in Cases(Workload.parse("bert-tiny", TINY), watched):
        out, backward = case.ours(*(x.clone() for x in case.inputs))
        backward(torch.ones_like(out))
    assert {name for name, *_ in watched.mock_calls} == set(OP_NAMES)


def test_the_command_times_every_case(tmp_path, capsys, monkeypatch):
    for module in (ceiling, timing):
        monkeypatch.setattr(module, "BEYOND_CACHES", 1024)
    ops([*TINY, "train.batch_size=1"], "bert-tiny", 1, tmp_path)
    report = json.loads(next(tmp_path.iterdir()).read_text())
    assert len(report["results"]) == 12 * 2 + 4
    assert all(min(row["seconds"], row["torch_seconds"], row["roofline_seconds"]) > 0 for row in report["results"])
    assert f"takes {report['mask_shares']['causal']:.3f} of bidirectional's time" in capsys.readouterr().out
