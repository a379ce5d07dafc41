"""Every kernel that sees activations or flat buffers addresses elements beyond 2^31.

The tensors are `meta`, and only the last block of a grid is executed. An offset that wrapped around in int32 would fall
before its tensor, which the PTX interpreter refuses.
"""

from unittest import mock

import pytest
import torch

from paribus.bench.compile.emulator.emulated import emulated_gpu, run_launch
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import CHUNK, FlatState, Norm, Packing, Rule, Tables
from paribus.kernels.contract.mask import CAUSAL
from tests.support.ops import dropout

pytest_plugins = ["tests.support.compilers"]
pytestmark = pytest.mark.compiles

WIDTH = 768
ROWS = 2**31 // WIDTH // 64 * 64 + 128


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_everything(ops):
    from paribus.kernels.triton.scatter import scatter_add

    x, vector, table = meta(ROWS, WIDTH), meta(WIDTH, dtype=torch.float32), meta(ROWS, WIDTH, dtype=torch.float32)
    ids, norm = torch.arange(ROWS, dtype=torch.int32), Norm(vector, vector, 1e-12)
    last_sequence = torch.tensor([ROWS - 5, ROWS], dtype=torch.int32)
    packing = Packing(last_sequence, ids, meta(ROWS, dtype=torch.int64), max_seqlen=5)

    ops.embedding(ids, ids, Tables(table, table, table), norm, packing, dropout(0.1), torch.float16)
    scatter_add([table, table], torch.stack([ids, ids // 64]), table)  # the last row alone, and in a whole chunk
    ops.attention_backward(x, ops.attention(meta(ROWS, 3 * WIDTH), 12, CAUSAL, packing, dropout(0.1))[1])
    ops.residual_norm_backward(x, ops.residual_norm(x, vector, x, norm, packing, dropout(0.1))[1])
    ops.bias_gelu_backward(*ops.bias_gelu(x, vector))
    ops.bias_geglu_backward(*ops.bias_geglu(meta(ROWS, 2304), meta(2304, dtype=torch.float32)))
    ops.rotary_backward(meta(ROWS, 3 * WIDTH), meta(ROWS, 64, dtype=torch.float32), ids)
    flat, make, chunks = table.view(-1), Samples(torch.float32, "cpu"), table.numel() // CHUNK
    rule = Rule((0.9, 0.99), 1e-6, 0.1, False)
    ops.update(FlatState(*[flat] * 4, x.view(-1), ids[:2], chunks), rule, make.controls(rule))
    ops.cross_entropy(meta(70400, 30528), meta(30522, dtype=torch.float32), ids[:70400] % 30522, make.scalar(1))


def farthest_elements(arch):
    from paribus.kernels import triton as ops
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE

    farthest = {}

    def run_last_block(launch):
        name = launch.kernel.name
        farthest[name] = max(farthest.get(name, 0), run_launch(launch, blocks=slice(-1, None)).farthest)

    a_stripe_for_each_tile = BY_ARCHITECTURE[arch]._replace(programs=2**30)
    with mock.patch.dict(BY_ARCHITECTURE, {arch: a_stripe_for_each_tile}), emulated_gpu(arch, run_last_block):
        launch_everything(ops)
    return farthest


def test_offsets_do_not_overflow(compilers):
    farthest = compilers.run(farthest_elements, 70)
    assert len(farthest) == 16
    assert [name for name, element in farthest.items() if element < 2**31] == []
