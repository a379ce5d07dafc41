import pytest
import torch

from paribus.kernels import reference
from paribus.kernels.check.samples import Samples, pack
from paribus.kernels.contract.mask import CAUSAL, UNBOUNDED, Mask
from paribus.kernels.dispatch.sdpa import with_sdpa
from tests.kernels.test_attention import PREFIXES, RAGGED, attend, masks
from tests.support.models import TRITON_DEVICE
from tests.support.ops import Subject, dropout

SDPA = Subject("sdpa", with_sdpa(reference), torch.float32, TRITON_DEVICE)


@masks
@pytest.mark.parametrize("lengths", [[1, 2, 33, 65], [16, 16], [0, 3, 0, 5]])
def test_matches_reference(mask, lengths):
    SDPA.check(attend(lengths, 2, 16, mask, 0.0))


@pytest.mark.parametrize("mask", [Mask(PREFIXES), Mask(PREFIXES, 20), Mask(-1, 3), Mask(UNBOUNDED, 3), Mask(9)])
def test_prefixes_and_windows(mask):
    SDPA.check(attend(RAGGED, 2, 16, mask, 0.0))


@masks
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_backward_uses_the_mask_of_forward(mask, dtype):
    """The context is linear in V, so <grad, context> equals <V's gradient, V> under the same mask only."""
    inputs = Samples(dtype, SDPA.device)
    qkv, grad = inputs.activation(50, 3 * 32), inputs.activation(50, 32)
    context, saved = SDPA.ops.attention(qkv, 2, mask, inputs.packing([13, 37]), dropout(0.5))
    v_grad = SDPA.ops.attention_backward(grad, saved)[0][:, 64:]
    expected, noise = (grad * context.double()).sum().item(), (grad * context.double()).norm().item()
    assert (v_grad.double() * qkv[:, 64:]).sum().item() == pytest.approx(
        expected, abs=10 * noise * torch.finfo(dtype).eps
    )


def test_masks_follow_site_and_batch_and_leave_torchs_generator_alone():
    qkv, state = SDPA.inputs().activation(20, 3 * 16), torch.get_rng_state()

    def context(site, key):
        return SDPA.ops.attention(qkv, 1, CAUSAL, pack([20], SDPA.device, [key]), dropout(0.5, site))[0]

    assert torch.equal(context(0, -1), context(0, -1))
    assert not torch.equal(context(0, -1), context(1, -1))
    assert not torch.equal(context(0, -1), context(0, 2))
    assert torch.equal(torch.get_rng_state(), state)
