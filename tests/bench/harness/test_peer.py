import pytest
import torch

from paribus.bench.harness import contenders
from paribus.bench.harness.peer import Peer, padded, their_family
from paribus.bench.harness.workload import Workload
from paribus.engine.core.exceptions import TrainingError
from paribus.engine.model.huggingface.write import their_tensors
from paribus.engine.model.inputs import to_device
from paribus.engine.model.weights import member_of

TINY = ["model.layers=2", "model.hidden=24", "model.intermediate=32", "train.seq_len=32", "runtime.device=cpu"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings", "task"),
    [
        ("roberta-base", [], None),
        ("roberta-base", [], "mrpc"),
        ("modernbert-base", ["model.window=3"], None),
        ("modernbert-base", ["model.window=3", "model.theta=10000", "objective=l2r"], None),
        ("modernbert-base", ["model.window=3"], "mrpc"),
    ],
)
def test_the_twin_of_each_family_computes_our_loss(recipe, settings, task, corpus):
    workload = Workload.parse(recipe, [*TINY, "train.precision=fp32", *settings], None if task else corpus.path, task)
    ours, peer, (step,) = contenders.our_trainer(workload).module.eval(), Peer("tuned", workload), workload.steps(1)
    for parameter in ours.parameters():  # or the loss would hardly depend on the text
        parameter.data *= 10 if parameter.dim() == 2 else 1
    weights = member_of(ours.state_dict(), 0) if task else ours.state_dict()
    loaded = peer.model.eval().load_state_dict(their_tensors(weights, their_family(workload)), strict=False)
    assert not loaded.unexpected_keys
    (batch,) = step.micro_batches
    expected = ours(to_device(batch, workload.device)) / step.targets
    torch.testing.assert_close(peer.loss(padded(batch, workload, workload.device)), expected)


def test_a_model_with_no_twin_says_why():
    with pytest.raises(TrainingError, match=r"no class for this model.*model\.norm=pre"):
        their_family(Workload.parse("bert-base", ["model.norm=pre"]))
