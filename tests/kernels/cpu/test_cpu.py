"""What only native code can get wrong."""

import mmap
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from paribus.kernels import cpu
from paribus.kernels.check.oracle import OPS, CheckCase, tensors_in
from paribus.kernels.check.samples import Samples, pack
from paribus.kernels.contract.backend import Rule, Tables
from paribus.kernels.contract.dropout import NO_DROPOUT
from paribus.kernels.contract.mask import CAUSAL
from paribus.kernels.cpu import native
from tests.kernels.test_linear import gemms
from tests.support.ops import Subject

make = Samples(torch.float32, "cpu")
ONE = make.scalar(1.0)


def ids(*values):
    return torch.tensor(values, dtype=torch.int32)


def embed(tokens=(0, 1), segments=(0, 0), positions=2, word=None):
    tables = Tables(make.parameter(5, 8) if word is None else word, make.parameter(positions, 8), make.parameter(2, 8))
    norm = Samples(torch.float32, "cpu").norm(8)
    return cpu.embedding(ids(*tokens), ids(*segments), tables, norm, pack([2]), NO_DROPOUT, torch.float32)


def attend(cu_seqlens, heads=1):
    packing = replace(pack([4]), cu_seqlens=ids(*cu_seqlens))
    return cpu.attention(make.activation(4, 24), heads, CAUSAL, packing, NO_DROPOUT)


def turn(op=cpu.rotary, positions=(0, 1), size=4):
    return op(make.activation(2, 36), make.parameter(2, size), ids(*positions))


def add_to(stream):
    x = make.activation(2, 8).bfloat16()
    return cpu.stream_norm(x, make.parameter(8), stream, make.norm(8), pack([2]), NO_DROPOUT)


def update(**changes):
    rule = Rule((0.9, 0.99), 1e-6, 0.1, True)
    cpu.update(make.flat_state([1])._replace(**changes), rule, make.controls(rule))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: embed(tokens=(0, 5)), "tokens has an index out of range"),
        (lambda: embed(tokens=(-1, 0)), "tokens has an index out of range"),
        (lambda: embed(segments=(0, 2)), "segments has an index out of range"),
        (lambda: embed(positions=1), "positions has an index out of range"),
        (lambda: attend([0, 5]), "cu_seqlens must rise"),
        (lambda: attend([0, 9, 4]), "cu_seqlens must rise"),
        (lambda: attend([1, 4]), "cu_seqlens must rise"),
        (lambda: attend([0, 4], heads=3), "does not divide"),
        (lambda: cpu.cross_entropy(make.activation(1, 8), make.parameter(6), ids(6), ONE), "targets has an index"),
        (lambda: cpu.cross_entropy(make.activation(1, 8), make.parameter(6), ids(-2), ONE), "targets has an index"),
        (lambda: update(bounds=ids(0, 9)), "bounds has an index"),
        (lambda: update(bounds=ids(1, 0)), "bounds must rise"),
        (lambda: update(masters=make.parameter(5)), "not whole chunks"),
        (lambda: update(means=make.parameter(2048)), "means has the wrong shape"),
        (lambda: cpu.cross_entropy(make.activation(1, 8), make.parameter(9), ids(0), ONE), "bias is longer"),
        (lambda: cpu.bias_gelu(make.activation(2, 8), make.parameter(7)), "bias has the wrong shape"),
        (lambda: cpu.bias_gelu(make.activation(2, 8).half(), make.parameter(8)), "has the wrong dtype"),
        (lambda: cpu.bias_gelu(make.activation(0, 8), make.parameter(8)), "x is empty"),
        (lambda: turn(positions=(0, 2)), "positions has an index out of range"),
        (lambda: turn(cpu.rotary_backward, positions=(-1, 0)), "positions has an index out of range"),
        (lambda: turn(positions=(0,)), "positions has the wrong shape"),
        (lambda: turn(size=3), "turns is not as wide as a head"),
        (lambda: turn(size=8), "turns is not as wide as a head"),
        (lambda: cpu.bias_geglu(make.activation(2, 7), make.parameter(7)), "x has an odd width"),
        (lambda: cpu.bias_geglu(make.activation(2, 8), make.parameter(4)), "bias has the wrong shape"),
        (lambda: cpu.bias_geglu_backward(torch.ones(2, 8), (torch.ones(2, 8), torch.ones(8))), "grad has the wrong"),
        (lambda: add_to(make.parameter(2, 8).bfloat16()), "stream has the wrong dtype"),
        (lambda: add_to(make.parameter(1, 8)), "stream has the wrong shape"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_strided_output_is_refused_and_not_copied():
    with pytest.raises(TypeError):
        cpu.bias_gelu_backward(make.activation(8, 4).T, (make.activation(4, 8), make.parameter(8)))


@pytest.fixture
def own_gemms(monkeypatch, dtype):
    """On any maker's processor."""
    if not (native.kernels.has_fp32_gemm if dtype == torch.float32 else native.kernels.has_bf16_gemm):
        pytest.skip(f"this CPU lacks the instructions for our GEMM in {dtype}")
    monkeypatch.setattr(import_module("paribus.kernels.cpu.linear"), "PREFERS_OWN", True)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 65, 97), (791, 33, 70), (100, 1601, 833)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_gemms_at_odd_sizes_and_over_several_runs(own_gemms, sizes, dtype):
    Subject("cpu", cpu, dtype, torch.device("cpu")).check(gemms(*sizes, adding=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchs_gemms_on_other_makers_processors(monkeypatch, dtype):
    monkeypatch.setattr(import_module("paribus.kernels.cpu.linear"), "PREFERS_OWN", False)
    for adding in (False, True):
        Subject("cpu", cpu, dtype, torch.device("cpu")).check(gemms(7, 65, 97, adding=adding))


@pytest.mark.parametrize("dtype", [torch.float32])
def test_a_gemm_checks_its_shapes(own_gemms):
    with pytest.raises(ValueError, match="b has the wrong shape"):
        cpu.linear(make.activation(2, 8), make.activation(3, 9))
    with pytest.raises(ValueError, match="bias has the wrong shape"):
        cpu.linear(make.activation(2, 8), make.activation(3, 8), make.activation(4))
    with pytest.raises(ValueError, match="b has the wrong dtype"):
        cpu.linear(make.activation(2, 8), make.activation(3, 8).bfloat16())


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_thread_count_changes_no_bit(op, dtype, request):
    if op == "linear":  # torch's promise no such thing
        request.getfixturevalue("own_gemms")
    trial, results, original = (
        CheckCase(torch.device("cpu"), dtype, 96, 3, 48, 100, CAUSAL, 0.1, 0.1, is_lamb=True),
        [],
        torch.get_num_threads(),
    )
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(list(tensors_in(OPS[op](cpu, trial, Samples(dtype, "cpu")))))
    finally:
        torch.set_num_threads(original)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_rows_beyond_two_to_the_31_elements(tmp_path):
    rows = 2**28 + 2

    def sparse_table(name):
        with (tmp_path / name).open("w+b") as file:
            file.truncate(rows * 8 * 4)
            return torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32).view(rows, 8)

    large, large_grad, small, small_grad = sparse_table("a"), sparse_table("b"), make.parameter(2, 8), torch.zeros(2, 8)
    large[-2:] = small
    outputs = []
    for word, word_grad, first in [(large, large_grad, rows - 2), (small, small_grad, 0)]:
        make.generator.manual_seed(0)
        out, saved = embed(tokens=(first, first + 1), word=word)
        cpu.embedding_backward(make.activation(2, 8), saved, Tables(word_grad, torch.zeros(2, 8), torch.zeros(2, 8)))
        outputs.append((out, word_grad[-2:]))
    assert small_grad.any()
    torch.testing.assert_close(*outputs, rtol=0, atol=0)
