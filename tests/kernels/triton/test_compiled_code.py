"""Execute the PTX of every kernel against the reference, at BERT-Base's shapes: the very code that a run launches."""

import pytest
import torch

from paribus.bench.compile.emulator.emulated import emulated_gpu
from paribus.kernels.contract.backend import NO_TARGET, Tables
from paribus.kernels.contract.mask import BIDIRECTIONAL, REVERSE
from tests.kernels.test_attention import attend, masks
from tests.kernels.test_bias_geglu import gate
from tests.kernels.test_embedding import embed_with
from tests.kernels.test_norm import add_to_stream, large_stream
from tests.kernels.test_rotary import rotate
from tests.kernels.test_sums import sums
from tests.kernels.test_update import update
from tests.support.ops import Subject, dropout

pytest_plugins = ["tests.support.compilers"]
pytestmark = pytest.mark.compiles

WIDTH, HEADS, WORDS, PADDED_WORDS = 768, 12, 30522, 30528
LENGTHS = [67, 1, 9]
ROWS = sum(LENGTHS)


def check(arch, dtype, make_case, *arguments):
    from paribus.kernels import triton as ops

    with emulated_gpu(arch):
        Subject("triton", ops, dtype, torch.device("cpu")).check(make_case(*arguments))


def embedding():
    def case(ops, inputs):
        tables = Tables(*(inputs.parameter(count, WIDTH, std=0.02) for count in (20, 67, 2)))
        tokens, segments, packing = inputs.ids(ROWS, 20), inputs.ids(ROWS, 1), inputs.packing(LENGTHS)
        segments[:3] = 1
        out, saved = ops.embedding(tokens, segments, tables, inputs.norm(WIDTH), packing, dropout(0.1), inputs.dtype)
        grads = Tables(*(inputs.parameter(*table.shape, std=30.0) for table in tables))
        return out, ops.embedding_backward(inputs.activation(ROWS, WIDTH), saved, grads), grads

    return case


def norms():
    def case(ops, inputs):
        x, y, residual, grad = (inputs.activation(ROWS, WIDTH) for _ in range(4))
        bias, norm = inputs.parameter(WIDTH), inputs.norm(WIDTH)
        out, saved = ops.residual_norm(x, bias, residual, norm, inputs.packing(LENGTHS), dropout(0.6))
        plain_out, plain_saved = ops.layer_norm(y, norm)
        return out, ops.residual_norm_backward(grad, saved), plain_out, ops.layer_norm_backward(grad, plain_saved)

    return case


def bias_gelu():
    def case(ops, inputs):
        results = []
        for width in (WIDTH, 4 * WIDTH):
            x, grad, bias = inputs.activation(ROWS, width), inputs.activation(ROWS, width), inputs.parameter(width)
            results += [ops.bias_gelu_backward(grad, ops.bias_gelu(x, bias)[1]), grad]
        return results

    return case


def cross_entropy():
    def case(ops, inputs):
        logits, targets = inputs.activation(23, PADDED_WORDS, std=4.0), inputs.ids(24, WORDS)[1:]
        targets[7] = NO_TARGET
        return ops.cross_entropy(logits, inputs.parameter(WORDS), targets, inputs.scalar(0.37)), logits

    return case


def column_sums():
    shapes = [[(70, 3 * WIDTH), (3, 3 * WIDTH), (1, 4 * WIDTH), (65, 3 * WIDTH)], [(9, WIDTH), (2, 2 * WIDTH)]]
    shapes += [[(5, 2 * WIDTH)], [(10, PADDED_WORDS)]]
    return lambda ops, inputs: [sums(*each)(ops, inputs) for each in shapes]


def updates():
    """AdamW, and LAMB with a matrix that its kernel for trust ratios must loop over."""
    return lambda ops, inputs: [update(False)(ops, inputs), update(True, matrices=(3, 1, 515, 2))(ops, inputs)]


@masks
def test_attention_on_volta(compilers, mask):
    compilers.run(check, 70, torch.float16, attend, [131, 1, 0, 33], HEADS, 64, mask, 0.1)


@pytest.mark.parametrize(("arch", "dtype"), [(75, torch.float16), (80, torch.bfloat16)], ids=["sm_75", "sm_80"])
@pytest.mark.parametrize("mask", [BIDIRECTIONAL, REVERSE], ids=["bidirectional", "reverse"])
def test_attention_on_later_gpus(compilers, arch, dtype, mask):
    compilers.run(check, arch, dtype, attend, [131], HEADS, 64, mask, 0.1)


@pytest.mark.parametrize(
    ("dtype", "size", "rate"),
    [(torch.float16, 64, 0.0), (torch.float16, 26, 0.1), (torch.float16, 128, 0.1), (torch.float32, 128, 0.1)],
    ids=["no-dropout", "size-26", "size-128", "fp32"],
)
def test_other_variants_of_attention_on_volta(compilers, dtype, size, rate):
    compilers.run(check, 70, dtype, attend, [3, 70], 2, size, REVERSE, rate)


@pytest.mark.parametrize(
    ("arch", "dtype"), [(70, torch.float16), (70, torch.float32), (80, torch.bfloat16)], ids=["sm_70", "fp32", "sm_80"]
)
@pytest.mark.parametrize("make_case", [embedding, norms, bias_gelu, cross_entropy, column_sums, updates])
def test_memory_bound_kernels(compilers, arch, dtype, make_case):
    compilers.run(check, arch, dtype, make_case)


# At ModernBERT-base's shapes, and with enough rows for backward to go round its loop.
FURTHER = {
    "rotary": (rotate, [300, 1, 130], HEADS, 64),
    "rotary-size-24": (rotate, [9, 2], 3, 24),
    "rotary-size-26": (rotate, [9, 2], 3, 26),
    "bias_geglu": (gate, 283, 1152),
    "stream_norm": (add_to_stream, [640, 3], WIDTH, 0.1),
    "large_stream": (large_stream, WIDTH),
    "only_words": (embed_with, False, False, WIDTH, 0.1),
}


@pytest.mark.parametrize("name", FURTHER)
def test_further_ops_on_volta(compilers, name):
    compilers.run(check, 70, torch.float16, *FURTHER[name])


@pytest.mark.parametrize(("arch", "dtype"), [(70, torch.float32), (80, torch.bfloat16)], ids=["fp32", "sm_80"])
def test_further_ops_in_other_precisions(compilers, arch, dtype):
    for case in [(rotate, [9, 2], HEADS, 64), (gate, 9, 1152), (add_to_stream, [3, 2], WIDTH, 0.1)]:
        compilers.run(check, arch, dtype, *case)
