import re
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import paribus
from paribus.engine.functional import attention_checks, attention_op
from paribus.kernels.check.oracle import CheckCase, check_op
from paribus.kernels.contract.mask import CAUSAL
from paribus.kernels.contract.unavailable import BackendUnavailable
from tests.support.ops import TOLERANCE, assert_near
from tests.support.runs import ROOT

pytestmark = pytest.mark.on_gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTHS = [5, 0, 70, 1]
RULES = [
    {},
    {"mask": "causal"},
    {"mask": "reverse", "prefix": 3},
    {"mask": "reverse", "prefix": 0},
    {"mask": "reverse", "prefix": [0, 0, 0, 0]},
    {"mask": "causal", "prefix": 2**40, "window": 2**40},
    {"window": 0},
    {"window": 9},
    {"mask": "causal", "prefix": [0, 2, 40, 2**40]},
    {"mask": "reverse", "prefix": [4, 1, 33, 1], "window": 20},
]


def batch(dtype=torch.float32, lengths=LENGTHS, heads=2, size=16):
    qkv = torch.randn(sum(lengths), 3, heads, size, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)
    return qkv.requires_grad_(), torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=DEVICE), max(lengths)


def as_tensors(rule):
    return {name: torch.tensor(x, device=DEVICE) if isinstance(x, list) else x for name, x in rule.items()}


def by_the_docs(qkv, cu_seqlens, _, mask="bidirectional", window=None, prefix=0):
    """Written from the manual's words, with none of our code."""
    contexts = []
    for index, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        length, own = end - start, prefix[index] if isinstance(prefix, list) else prefix
        key = torch.arange(length, device=DEVICE)
        query = key[:, None]
        seen = {"bidirectional": key + query >= 0, "causal": (key <= query) | (key < own)}
        seen["reverse"] = (key >= query) | (key >= length - own)
        near = (key - query).abs() <= (length if window is None else window)
        contexts.append(F.scaled_dot_product_attention(*qkv[start:end].permute(1, 2, 0, 3), seen[mask] & near))
    return torch.cat(contexts, 1).transpose(0, 1)


def with_gradient(function, qkv, *arguments, **options):
    context = function(qkv, *arguments, **options)
    weights = torch.arange(context.numel(), device=DEVICE).view(context.shape) % 5 - 2
    return context, *torch.autograd.grad((context * weights).sum(), qkv)


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_results_and_gradients_are_those_of_plain_attention(dtype, rule):
    qkv, *rest = batch(dtype)
    actual = with_gradient(paribus.attention, qkv, *rest, **as_tensors(rule))
    for got, wanted in zip(actual, with_gradient(by_the_docs, qkv.double(), *rest, **rule), strict=True):
        assert got.dtype == dtype
        assert_near(got, wanted, TOLERANCE.get(dtype, 1e-12))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "sdpa"])
def test_dropout_follows_torchs_seed_and_backward_has_the_same_mask(dtype):
    qkv, *rest = batch(dtype)
    torch.manual_seed(1)
    first, second = (paribus.attention(qkv, *rest, dropout=0.5) for _ in "ab")
    torch.manual_seed(1)
    assert torch.equal(paribus.attention(qkv, *rest, dropout=0.5), first)
    assert not torch.equal(first, second)
    (grad,) = torch.autograd.grad(first.sum(), qkv)  # the context is linear in V, under the same mask only
    assert (grad * qkv)[:, 2].sum().item() == pytest.approx(first.sum().item(), abs=1e-3)


def test_sequences_and_heads_drop_at_the_rate_and_each_by_itself():
    qkv, *rest = batch(lengths=[64, 64], size=64)
    qkv = torch.zeros_like(qkv)
    qkv[:, 2] = torch.eye(64).repeat(2, 1)[:, None]  # the context is then the weights
    torch.manual_seed(0)
    weights = 64 * paribus.attention(qkv, *rest, dropout=0.25).view(2, 64, 2, 64).transpose(1, 2).reshape(4, -1)
    assert weights.unique().tolist() == pytest.approx([0, 4 / 3])
    assert weights.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.corrcoef(weights).triu(1).abs().max() < 0.06


def test_no_dropout_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    paribus.attention(*batch())
    assert torch.equal(torch.get_rng_state(), state)


def test_autocast_sets_the_dtype_and_the_gradient_comes_back_in_the_inputs():
    qkv, *rest = batch()
    with torch.autocast(DEVICE):
        context, grad = with_gradient(paribus.attention, qkv, *rest)
    low = torch.get_autocast_dtype(DEVICE)
    assert (context.dtype, grad.dtype) == (low, torch.float32)
    assert torch.equal(context, paribus.attention(qkv.to(low), *rest))


def test_strided_and_misaligned_inputs_inference_mode_and_no_tokens():
    qkv, cu_seqlens, longest = batch()
    expected = paribus.attention(qkv, cu_seqlens, longest)
    shifted, strided = F.pad(qkv.flatten(), (1, 0))[1:].view_as(qkv), F.pad(qkv.flatten(1), (0, 3))[:, :-3].view_as(qkv)
    with torch.inference_mode():
        for each in (shifted, strided):
            assert torch.equal(paribus.attention(each, cu_seqlens.repeat_interleave(2)[::2], 1000), expected)
    assert paribus.attention(qkv[:0], cu_seqlens[:1], 0).shape == (0, 2, 16)


def test_kernels_get_tensors_that_start_at_16_bytes():
    """A CPU takes any address, where the CUDA kernels would fault."""
    shifted = torch.zeros(9, device=DEVICE)[1:]
    assert attention_op._dense(shifted).data_ptr() % 16 == 0


@pytest.mark.slow
def test_a_compiled_model_has_no_graph_break_and_takes_other_batches():
    def model(qkv, cu_seqlens, longest, prefix):
        return paribus.attention(2 * qkv, cu_seqlens, longest, "causal", 0.1, window=30, prefix=prefix).tanh()

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for index, lengths in enumerate([LENGTHS, [9, 12], [40, 3, 8]]):
        arguments, results = (*batch(lengths=lengths), torch.tensor(lengths, device=DEVICE) // 2), []
        for function in (model, compiled):
            torch.manual_seed(0)
            with torch._dynamo.config.patch(error_on_recompile=index == 2):
                results.append(with_gradient(function, *arguments))
        torch.testing.assert_close(*results)
    with pytest.raises(ValueError, match="max_seqlen is 39"):
        compiled(*arguments[:2], 39, arguments[3])


@pytest.mark.slow
def test_the_compiler_does_not_trace_the_choice_of_kernels(monkeypatch):
    """On a GPU that choice checks and times them, which no graph can hold."""
    monkeypatch.setattr(attention_op, "_backend", torch.compiler.disable(attention_op._backend))
    compiled = torch.compile(lambda *x: paribus.attention(*x), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*batch()), paribus.attention(*batch()))


@pytest.mark.slow
def test_a_compiled_function_takes_other_windows():
    compiled = torch.compile(lambda *x, window: paribus.attention(*x, window=window), fullgraph=True, backend="eager")
    for window in (3, 5):
        assert torch.equal(compiled(*batch(), window=window), paribus.attention(*batch(), window=window))


def test_numpys_numbers_and_scalar_tensors_are_numbers_and_meta_tensors_get_a_shape():
    qkv, cu_seqlens, longest = batch()
    given = paribus.attention(qkv, cu_seqlens, cu_seqlens.diff().max(), "causal", np.float32(0), window=np.int64(4))
    assert torch.equal(given, paribus.attention(qkv, cu_seqlens, longest, "causal", window=4))
    assert paribus.attention(qkv.to("meta"), cu_seqlens.to("meta"), longest).shape == given.shape


def test_a_forward_mode_derivative_is_refused_and_not_taken_for_zero():
    qkv, *rest = batch()
    with pytest.raises(ValueError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: paribus.attention(x, *rest), (qkv,), (qkv,))


def test_the_first_calls_check_is_hidden_from_activation_checkpointing(monkeypatch):
    trial, ops = CheckCase(torch.device("cpu"), torch.float32, 16, 1, 0, 0, CAUSAL, 0.0, 0.1), attention_op.load_backend
    monkeypatch.setattr(
        attention_op, "_proven", lambda trial: check_op("attention", ops("cpu", trial.device, trial.dtype), trial)
    )
    first_call, x = cache(attention_op._prove_apart), torch.ones(3, requires_grad=True)
    checkpoint(lambda x: first_call(trial) or (x * x).exp(), x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == pytest.approx([2 * np.e] * 3)


def offsets(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "sdpa"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qkv": torch.zeros(2, 4, 3, 2, 8)}, "[tokens, 3, heads, size], and is float32 [2, 4, 3, 2, 8]"),
        ({"qkv": torch.zeros(8, 2, 3, 8)}, "[tokens, 3, heads, size]"),
        ({"qkv": torch.zeros(8, 3, 2, 8, dtype=torch.int64)}, "float64, and is int64"),
        ({"qkv": torch.zeros(8, 3, 2, 8, device="meta")}, "qkv is on meta"),
        ({"cu_seqlens": offsets(0, 8, dtype=torch.int64)}, "must be int32 [sequences + 1], and is int64 [2]"),
        ({"cu_seqlens": [0, 8]}, "and is [0, 8]"),
        ({"cu_seqlens": offsets(3, 5)}, "from 0 to the 8 tokens of qkv, and runs from 3 to 5"),
        ({"cu_seqlens": offsets(0, 5, 9)}, "runs from 0 to 9"),
        ({"cu_seqlens": offsets(0, 5, 4, 8)}, "never fall, and has [5, 4] at index 1"),
        ({"max_seqlen": 4}, "max_seqlen is 4, and sequence 1 has 5 tokens"),
        ({"max_seqlen": 5.0}, "max_seqlen must be an int"),
        ({"max_seqlen": 65537}, "from 0 to 65536"),
        ({"mask": "l2r"}, "causal or reverse, and is 'l2r'"),
        ({"mask": torch.ones(8, 8)}, "causal or reverse, and is float32 [8, 8]"),
        ({"dropout": 1}, "less than 1"),
        ({"dropout": float("nan")}, "less than 1"),
        ({"window": -1}, "window must be"),
        ({"window": (2, 2)}, "window must be"),
        ({"mask": "bidirectional", "prefix": 2}, "has no prefix"),
        ({"prefix": offsets(1, 2, 3)}, "or int32 or int64 [2], and is int32 [3]"),
        ({"prefix": offsets(1, -2)}, "is -2 for sequence 1"),
    ],
)
def test_a_wrong_argument_is_named(dtype, change, message):
    arguments = dict(zip(("qkv", "cu_seqlens", "max_seqlen"), batch(dtype, [3, 5]), strict=True), mask="causal")
    with pytest.raises(ValueError, match=re.escape(message)):
        paribus.attention(**arguments | change)


def test_layers_share_one_reading_of_the_offsets_until_those_change(monkeypatch):
    readings, check = [], attention_checks._check_offsets
    monkeypatch.setattr(attention_checks, "_check_offsets", lambda *x: readings.append(x) or check(*x))
    qkv, cu_seqlens, longest = batch()
    for _ in range(3):
        paribus.attention(qkv, cu_seqlens, longest)
    assert len(readings) == 1
    with pytest.raises(ValueError, match="max_seqlen is 69"):
        paribus.attention(qkv, cu_seqlens, longest - 1)
    cu_seqlens[-1] += 1
    with pytest.raises(ValueError, match="runs from 0 to 77"):
        paribus.attention(qkv, cu_seqlens, longest)


def test_triton_serves_a_gpu_only_after_its_check(monkeypatch):
    trial = CheckCase(torch.device(DEVICE), torch.float32, 16, 1, 0, 0, CAUSAL, 0.0, 0.1)
    ops = attention_op._proven(trial)
    monkeypatch.setattr(attention_op, "_backend", lambda *_: ops)
    qkv, *rest = batch()
    actual = with_gradient(paribus.attention, qkv, *rest, **as_tensors(RULES[-1]))
    torch.testing.assert_close(actual, with_gradient(by_the_docs, qkv, *rest, **RULES[-1]))

    monkeypatch.setattr(attention_op, "check_op", lambda *_: "gives wrong numbers")
    with pytest.raises(BackendUnavailable, match="gives wrong numbers"):
        attention_op._proven(trial)


def test_without_a_kernel_it_says_so_once_and_takes_sdpa(monkeypatch, capsys):
    def refuse(*_):
        raise BackendUnavailable("the kernel is missing. Set runtime.backend=reference")

    monkeypatch.setattr(attention_op, "load_backend", refuse)
    for _ in range(2):
        torch.testing.assert_close(paribus.attention(*batch(size=7)), by_the_docs(*batch(size=7)))
    assert capsys.readouterr().err.count("runs on torch's SDPA, because the kernel is missing.\n") == 1


def test_the_manuals_example_trains():
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/attention.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example, names := {})
    assert names["layer"].qkv.weight.grad.abs().sum() > 0
