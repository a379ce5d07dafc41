"""Execute the PTX of the CUDA kernels against the reference. The emulator also stops at a race or a stray access."""

from dataclasses import replace

import pytest
import torch

from paribus.bench.compile.emulator.emulated import emulated_gpu, run_launch
from paribus.bench.compile.occupancy import MULTIPROCESSORS
from paribus.data.loader.batches import Step
from paribus.engine.config.settings import OptimSettings
from paribus.engine.device.world import World
from paribus.engine.model.compute import Compute
from paribus.engine.model.language_model import LanguageModel
from paribus.engine.model.noise import Noise
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.step import Trainer
from paribus.kernels import reference
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.mask import REVERSE, UNBOUNDED, Mask
from tests.bench.compile.test_compile import compile_attention, opcodes
from tests.engine.model.test_language_model import assert_same_gradients
from tests.kernels.test_attention import PREFIXES, RAGGED, attend, masks, poisoned_far_away
from tests.support.models import CPU, SHAPE, backward, random_batch, rough_weights
from tests.support.ops import Subject

pytest_plugins = ["tests.support.compilers"]
pytestmark = pytest.mark.compiles

CUDA = ("cuda", "cuda", "cuda")


def check(arch, lengths, mask, rate, tiles=CUDA, std=1.0):
    from paribus.kernels import triton as ops
    from paribus.kernels.triton.tuning import with_tiles

    with emulated_gpu(arch):
        subject = Subject("cuda", with_tiles(ops, tiles), torch.float16, torch.device("cpu"))
        subject.check(attend(lengths, 2, 64, mask, rate, std))


@masks
def test_lengths_around_the_tiles_of_a_turn_a_warp_and_a_block(compilers, mask):
    compilers.run(check, 70, [1, 15, 16, 17, 0, 31, 32, 33, 127, 128, 129], mask, 0.3)


@pytest.mark.parametrize("window", [UNBOUNDED, 0, 20])
def test_prefixes_directions_and_windows(compilers, window):
    compilers.run(check, 70, RAGGED, Mask(PREFIXES, window), 0.1)


def test_a_window_that_leaves_a_blocks_first_tiles_out(compilers):
    compilers.run(check, 70, [300], Mask(UNBOUNDED, 70), 0.0)


def test_scores_far_above_and_below_zero(compilers):
    compilers.run(check, 70, [1, 2, 3, 2, 1, 40], REVERSE, 0.0, CUDA, 4.0)


@pytest.mark.parametrize("tiles", [("cuda", "", "cuda"), ("", "cuda", "")], ids=["triton-between", "cuda-between"])
def test_each_works_beside_tritons_kernels(compilers, tiles):
    compilers.run(check, 70, [131, 5], REVERSE, 0.1, tiles)


def nans_within_a_window(arch):
    from paribus.kernels import triton as ops
    from paribus.kernels.triton.tuning import with_tiles

    with emulated_gpu(arch):
        return poisoned_far_away(with_tiles(ops, CUDA), Samples(torch.float16, "cpu"), Mask(UNBOUNDED, 8)).tolist()


def test_tiles_beyond_the_window_are_skipped_by_each_warp(compilers):
    is_nan = compilers.run(nans_within_a_window, 70)
    assert (is_nan[0], is_nan[-1], any(is_nan[96:320])) == (True, True, False)


@pytest.mark.parametrize(("heads", "rate"), [(12, 0.1), (12, 0.0), (16, 0.1)])
def test_nothing_spills_or_is_atomic_and_two_blocks_share_a_multiprocessor(compilers, heads, rate):
    for used, ptx in compilers.run(compile_attention, 70, torch.float16, heads, 64, rate, CUDA):
        assert "NVIDIA NVVM Compiler" in ptx
        assert (used.spills, used.load_bits, used.loop_barriers) == (0, 128, 1)
        assert MULTIPROCESSORS[70].resident_warps(used.warps, used.registers, used.shared) == 8
        assert not {"atom", "red"} & opcodes(ptx)


def train(objective, ops, dtype):
    """The losses of two steps, and the gradients after them."""
    shape = replace(SHAPE, layers=1, hidden=64, heads=1, intermediate=64)
    model = LanguageModel(shape, objective, Compute(ops, dtype), Noise(0.1, 0.2, seed=1))
    model.load_state_dict(rough_weights(shape))
    trainer, batch = Trainer(model, Optimizer(model.compute, OptimSettings()), World(CPU)), random_batch(objective)
    losses = [trainer.step(Step([batch], targets=len(batch.targets)), 3e-3)().loss for _ in range(2)]
    return losses, backward(model, batch)[1]


def train_on_volta(arch, objective):
    from paribus.kernels import triton as ops
    from paribus.kernels.triton.tuning import with_tiles

    launches = []
    with emulated_gpu(arch, lambda launch: launches.append(launch.kernel) or run_launch(launch)):
        results = train(objective, with_tiles(ops, CUDA), torch.float16)
    assert sum("ttir" not in kernel.asm for kernel in launches) == 3 * 3
    return results


def test_whole_training_steps_follow_the_reference(compilers):
    losses, grads = compilers.run(train_on_volta, 70, "r2l")
    expected_losses, expected = train("r2l", reference, torch.float32)
    assert expected_losses[1] < 0.95 * expected_losses[0]
    assert losses == pytest.approx(expected_losses, rel=2**-6 / 10)
    assert_same_gradients(grads, expected, 2**-6)
