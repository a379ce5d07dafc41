"""Execute the PTX of the CUDA kernels against the reference. The emulator also stops at a race or a stray access."""

import pytest
import torch

from paribus.bench.compile.emulator.emulated import emulated_gpu
from paribus.kernels.contract.mask import REVERSE, UNBOUNDED, Mask
from tests.kernels.test_attention import PREFIXES, RAGGED, attend, masks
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


@pytest.mark.parametrize("tiles", [("cuda", "", "cuda"), ("", "cuda", "")], ids=["triton-between", "cuda-between"])
def test_each_works_beside_tritons_kernels(compilers, tiles):
    compilers.run(check, 70, [131, 5], REVERSE, 0.1, tiles)
