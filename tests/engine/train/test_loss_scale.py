import pytest
import torch

from paribus.data.loader.batches import Step
from paribus.data.tokenizer.vocabulary import Vocabulary
from paribus.engine.config.settings import OptimSettings
from paribus.engine.core.exceptions import Diverged
from paribus.engine.device.world import World
from paribus.engine.model import block
from paribus.engine.model.shape import Shape
from paribus.engine.runs.run import Run
from paribus.engine.runs.state import LossScale
from paribus.engine.train import loss_scale
from paribus.engine.train.loss_scale import PATIENCE, rescale
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.step import Trainer
from tests.support.models import CPU, gradients, initial_weights, make_model, random_batch
from tests.support.ops import assert_near
from tests.support.runs import lines, run_here, weights


def scale_after(value, overflows):
    value, good_steps = torch.tensor([value, 0.0]).unbind()
    for overflowed in overflows:
        rescale(value, good_steps, torch.tensor(not overflowed))
    return value.item()


def test_it_halves_on_overflow_and_doubles_after_2000_good_steps():
    steps = [False] * 1999 + [True] + [False] * 1999
    assert [scale_after(2.0**16, steps + [False] * more) for more in (0, 1, 2000, 2001)] == [2**15, 2**16, 2**16, 2**17]


def test_it_stays_between_one_and_its_largest():
    assert (scale_after(4.0, [True] * 5), scale_after(2.0**24, [False] * 2000)) == (1, 2**24)


def test_it_keeps_the_softmax_gradient_in_fp16_at_the_papers_target_count():
    """A word that is not in the batch learns only from its probability, which over 131,072 targets is 2.5e-10."""
    shape = Shape(vocabulary=30522, layers=1, hidden=16, heads=1, intermediate=16, positions=80)
    batch, weights = random_batch("l2r", [20], Vocabulary(30522, 2, 3, 4)), initial_weights(shape, 0)
    unseen = torch.ones(30522, dtype=torch.bool).index_fill(0, torch.from_numpy(batch.tokens).long(), False)

    def gradient(dtype, scale=None):
        model = make_model("l2r", "reference", dtype, shape=shape, weights=weights)
        trainer = Trainer(model, Optimizer(model.compute, OptimSettings()), World(CPU))
        trainer.set_loss_scale(scale or trainer.loss_scale)
        trainer.step(Step([batch], targets=131_072), lr=0.0)()
        return gradients(model)["encoder.embedding.word"][unseen] / trainer.loss_scale.value

    assert not gradient(torch.float16, LossScale(1.0)).any()
    assert_near(gradient(torch.float16), gradient(torch.float32), 0.01)


@pytest.fixture
def spoil(monkeypatch):
    """Add the numbers of steps to it, and their gradients are NaN."""
    numbers, step, backward, done = set(), Trainer.step, block.backward, []
    monkeypatch.setattr(Trainer, "step", lambda *arguments: done.append(1) or step(*arguments))
    monkeypatch.setattr(
        block, "backward", lambda x, *rest: backward(x * torch.nan if len(done) in numbers else x, *rest)
    )
    return numbers


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_gradients_that_are_not_finite_are_skipped_and_logged(precision, spoil, corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loss_scale, "GROWTH_INTERVAL", 1)  # which is for fp16 alone
    spoil |= {2, *range(4, 3 + PATIENCE), PATIENCE + 5}
    assert run_here(corpus, tmp_path, train__precision=precision, train__steps=PATIENCE + 5) == "finished"
    assert {line["step"] for line in lines(tmp_path, "skipped")} == spoil
    assert "step 2 was skipped" in capsys.readouterr().err
    manifest = Run(tmp_path).checkpoints.newest(print).manifest
    assert (manifest.updates, manifest.loss_scale.value) == (4, 1)
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())


@pytest.mark.parametrize(("steps", "last"), [(50, 1 + PATIENCE), (3, 3)])
@pytest.mark.parametrize("time_limit", [None, 1e-9])
def test_a_run_of_them_ends_the_training_however_often_it_resumes(steps, last, time_limit, spoil, corpus, tmp_path):
    spoil |= set(range(2, 99))
    with pytest.raises(Diverged, match=f"after step {last}. For {last - 1} steps in a row"):
        list(iter(lambda: run_here(corpus, tmp_path, train__steps=steps, runtime__time_limit=time_limit), "finished"))
