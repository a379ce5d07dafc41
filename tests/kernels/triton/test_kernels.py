"""What the op suite cannot know to ask of this backend."""

import sys

import pytest
import torch

from paribus.kernels.check.samples import pack
from paribus.kernels.contract.dropout import NO_DROPOUT
from paribus.kernels.contract.mask import BIDIRECTIONAL, CAUSAL, REVERSE
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.dispatch.select import load_backend
from tests.kernels.test_attention import attend
from tests.support.ops import Subject, assert_near

pytest.importorskip("triton")


@pytest.fixture
def subject():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return Subject("triton", load_backend("triton", device, torch.float32), torch.float32, device)


def test_gelu_is_the_erf_form_to_the_last_digits_of_fp32(subject):
    x = torch.linspace(-9, 9, 1 << 16, device=subject.device).view(64, -1)
    bias, slope = x.new_zeros(x.shape[1]), torch.ones_like(x)
    out, saved = subject.ops.bias_gelu(x, bias)
    subject.ops.bias_gelu_backward(slope, saved)
    exact = x.double().requires_grad_()
    expected = torch.nn.functional.gelu(exact)
    assert_near(out / x, expected / exact, 5e-7)
    assert_near(slope, torch.autograd.grad(expected.sum(), exact)[0], 5e-7)


@pytest.mark.parametrize("runs", [[64, 64], [1, 63, 128, 1], [63, 2, 62, 66], [5, 1200, 3]])
def test_scatter_adds_each_row_once_wherever_runs_and_chunks_meet(subject, runs):
    from paribus.kernels.triton.scatter import scatter_add

    generator = torch.Generator().manual_seed(0)
    ids = torch.arange(len(runs)).repeat_interleave(torch.tensor(runs))[torch.randperm(sum(runs), generator=generator)]
    x = torch.randint(1, 1000, (len(ids), 1000), generator=generator).float()  # whole numbers, whose sums are exact
    table = torch.ones(len(runs) + 1, 1000, device=subject.device)
    scatter_add([table], ids[None].int().to(subject.device), x.to(subject.device))
    assert torch.equal(table.cpu(), torch.ones(table.shape).index_add(0, ids, x))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs the op suite with its own settings")
@pytest.mark.parametrize(
    ("arch", "offer", "mask"),
    [(90, 0, BIDIRECTIONAL), *((*each, REVERSE) for each in [(90, 0), (90, 1), (90, 2), (80, 1), (70, 1)])],
)
def test_attention_with_tiles_whose_ptx_is_not_executed(subject, monkeypatch, arch, offer, mask):
    """Those of Hopper, and the rivals that a run may pick."""
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE

    gpu = BY_ARCHITECTURE[arch]
    gpu = gpu._replace(fp32=[gpu.narrow_heads, *gpu.rivals][offer])
    monkeypatch.setattr(sys.modules[subject.ops.attention.__module__], "settings", lambda device: gpu)
    subject.check(attend([131], 1, 64, mask, 0.1))


def test_a_head_that_is_too_wide_is_refused(subject):
    qkv = subject.inputs().activation(4, 3 * 130)
    with pytest.raises(BackendUnavailable, match="130 features"):
        subject.ops.attention(qkv, 1, CAUSAL, pack([4], subject.device), NO_DROPOUT)
