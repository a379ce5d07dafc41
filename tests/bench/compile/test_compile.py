import json
from dataclasses import replace
from unittest import mock

import pytest
import torch
import typer
from typer.testing import CliRunner

from paribus.bench.compile import compile, faults
from paribus.bench.compile.occupancy import MULTIPROCESSORS
from paribus.bench.compile.request import Request
from paribus.engine.core.exceptions import UserError
from paribus.kernels.check.oracle import FURTHER_OPS
from paribus.kernels.check.samples import pack
from paribus.kernels.contract.dropout import MIX_1
from paribus.kernels.contract.mask import CAUSAL
from tests.support.ops import dropout

pytest_plugins = ["tests.support.compilers"]

ATTENTION = ["attention", "attention_query_grad", "attention_key_value_grad"]
FURTHER = ["embedding-words", *(op + way for op in FURTHER_OPS for way in ("", "_backward"))]
gpus = pytest.mark.parametrize("arch", [70, 75, 80, 90], ids="sm_{}".format)


def request_for(arch, **model):
    return Request(arch, "bf16" if arch >= 80 else "fp16", **model)


def shared_limit(arch):
    """sm_86 and sm_89 run the settings of sm_80 with less memory."""
    return MULTIPROCESSORS[86 if arch == 80 else arch].shared_limit


def invoke(*arguments):
    app = typer.Typer()
    app.command()(compile)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report_on(arch, model, out):
    from paribus.bench.compile.compiler import record_variants, write_variants

    request = request_for(arch, **model)
    return write_variants(request, record_variants(request), out)


@pytest.mark.compiles
@gpus
@pytest.mark.parametrize("model", [{}, {"hidden": 1024, "heads": 16}], ids=["base", "large"])
def test_a_step_suits_the_gpu(compilers, tmp_path, arch, model):
    report = compilers.run(report_on, arch, model, tmp_path)
    kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
    assert arch >= 80 or report["triton"] == "3.1.0"
    assert faults(report) == []
    assert [name for name in kernels if name.startswith("attention")] == ATTENTION  # one variant for the three masks
    # LAMB's trust ratios read one number for every 1,024 that the update does.
    assert {kernel["load_bits"] for name, kernel in kernels.items() if name != "trust"} == {128}
    assert min(kernels[name]["resident_warps"] for name in ATTENTION) >= 8  # two programs to a multiprocessor
    assert max(kernels[name]["loop_barriers"] for name in ATTENTION) in range(1, 1 + (11 if arch < 80 else 3))
    assert [name for name in kernels if name.startswith("bias_gelu") and kernels[name]["loop_barriers"]] == []
    assert [path.name for path in tmp_path.glob("*.ptx") if {"atom", "red"} & opcodes(path.read_text())] == []


def report_on_further_ops(arch, rate, out):
    from paribus.bench.compile.compiler import write_variants
    from paribus.bench.compile.further_ops import further_variants

    request = request_for(arch, dropout=rate)
    return write_variants(request, further_variants(request), out)


@pytest.mark.compiles
@gpus
def test_modernberts_further_ops_suit_the_gpu(compilers, tmp_path, arch):
    for rate in (0.0, 0.1):
        report = compilers.run(report_on_further_ops, arch, rate, tmp_path)
        kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
        assert (list(kernels), faults(report)) == (FURTHER, [])
        assert {kernel["load_bits"] for kernel in kernels.values()} == {128}
        assert [name for name in FURTHER if kernels[name]["loop_barriers"]] == ["stream_norm_backward"]
        assert [path.name for path in tmp_path.glob("*.ptx") if {"atom", "red"} & opcodes(path.read_text())] == []


def opcodes(ptx):
    return {word.partition(".")[0] for word in ptx.split()}


def compile_attention(arch, dtype, heads, size, rate, tiles=()):
    from paribus.bench.compile.offline import absent_gpu
    from paribus.bench.compile.resources import measure
    from paribus.kernels import triton as ops

    launches, qkv = [], torch.empty(8, 3 * heads * size, dtype=dtype, device="meta")
    with absent_gpu(arch, launches.append):
        ops.attention_backward(*ops.attention(qkv, heads, CAUSAL, pack([8]), dropout(rate), tiles), tiles)
    return [(measure(launch.kernel), launch.kernel.asm["ptx"]) for launch in launches]


@pytest.mark.compiles
@gpus
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_the_widest_heads_fit_in_shared_memory(compilers, arch, dtype):
    limit = shared_limit(arch)
    kernels = compilers.run(compile_attention, arch, dtype, 2, 128, 0.1)
    assert max(resources.shared for resources, _ in kernels) <= limit
    # In fp32, a tensor-core instruction would mean TF32.
    assert [resources.tensor_core_instructions > 0 for resources, _ in kernels] == [dtype == torch.float16] * 3


@pytest.mark.compiles
@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_only_dropout_computes_a_hash(compilers, rate):
    kernels = compilers.run(compile_attention, 70, torch.float16, 2 if rate == 0 else 12, 64, rate)
    assert [str(MIX_1) in ptx for _, ptx in kernels] == [rate > 0] * 3


def variants_added_by_later_steps(arch):
    from paribus.bench.compile.meta_step import run_step
    from paribus.bench.compile.offline import absent_gpu

    request, first, later = request_for(arch), [], []
    with absent_gpu(arch, first.append):
        run_step(request, "mlm", [512, 77])
    with absent_gpu(arch, later.append):
        # Counts of 1 and multiples of 16, of sequences, tokens and targets; several chunks of logits; no targets.
        for seed, lengths in enumerate([[2], [3], [16], [17], [33] * 16, [511] * 31]):
            run_step(request, ("mlm", "l2r", "r2l")[seed % 3], lengths, seed)
        run_step(replace(request, dropout=0.75), "l2r", [9])  # a threshold beyond 2^31
    assert len(later) > len(first) > 0
    return sorted(kernel.name for kernel in {each.kernel for each in later} - {each.kernel for each in first})


@pytest.mark.compiles
@pytest.mark.parametrize("arch", [70, 80], ids="sm_{}".format)
def test_the_first_step_compiles_everything(compilers, arch):
    assert compilers.run(variants_added_by_later_steps, arch) == []


@pytest.mark.compiles
def test_the_command_writes_and_reports_each_variant(compilers, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(compilers.cache))
    folder = compilers.folder(70)
    arguments = ["--arch", 70, "--out", tmp_path / "new", *(["--triton", folder] if folder else [])]
    report = json.loads(invoke(*arguments, "--json").stdout)
    names = [kernel["name"] for kernel in report["kernels"]]
    written = sorted(path.name for path in (tmp_path / "new").iterdir())
    assert written == sorted(f"{name}.{stage}" for name in names for stage in ("ptx", "ttgir"))
    assert names[-len(FURTHER) :] == FURTHER
    assert "mma.sync.aligned.m8n8k4" in (tmp_path / "new" / "attention.ptx").read_text()

    monkeypatch.setattr("paribus.bench.compile._run_worker", lambda *_: report)
    rows = [line.split() for line in invoke(*arguments).stdout.splitlines()]
    for kernel in report["kernels"]:
        assert [kernel["name"], str(kernel["warps"]), str(kernel["registers"])] in [row[:3] for row in rows]
    assert [(cost["name"], cost["tiles"]) for cost in report["attention"]] == [(name, "default") for name in ATTENTION]
    for cost in report["attention"]:
        figures = [*cost["cycles"].values(), cost["conflicts"], cost["bound"], cost["bound_by"]]
        assert [cost["name"], *map(str, figures)] in [row[:1] + row[-len(figures) :] for row in rows]


def test_all_tiles_reaches_the_worker_and_later_gpus_show_no_cycles(tmp_path):
    cost = {"name": "attention", "tiles": "64x32w4s3", "queries": 64, "keys": 32, "warps": 4, "registers": 99}
    cost |= {"spills": 0, "instructions": 9.75, "cycles": None}
    report = vars(request_for(90)) | {"triton": "3.7.1", "kernels": [], "attention": [cost]}
    with mock.patch("subprocess.run", return_value=mock.Mock(returncode=0, stdout=json.dumps(report))) as run:
        lines = invoke("--arch", 90, "--out", tmp_path, "--all-tiles").stdout.splitlines()
    assert run.call_args.args[0][-1] == "true"
    assert lines[-2].split() == ["attention", "64x32w4s3", "64", "32", "4", "99", "0", "9.8"]


def compile_rivals(arch, dtype):
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE

    gpu = BY_ARCHITECTURE[arch]
    assert all(len({tiling.name for tiling in own}) == 3 for own in zip(gpu.narrow_heads, *gpu.rivals, strict=True))
    return [
        (resources, tiling.warps)
        for rival in gpu.rivals
        for (resources, _), tiling in zip(
            compile_attention(arch, dtype, 12, 64, 0.1, tuple(tiling.name for tiling in rival)), rival, strict=True
        )
    ]


@pytest.mark.compiles
@pytest.mark.parametrize("arch", [70, 80, 90], ids="sm_{}".format)
def test_every_tiling_on_offer_suits_the_gpu(compilers, arch):
    for resources, warps in compilers.run(compile_rivals, arch, torch.bfloat16 if arch >= 80 else torch.float16):
        assert (resources.warps, resources.spills, resources.load_bits) == (warps, 0, 128)
        assert resources.shared <= shared_limit(arch)
        assert resources.tensor_core_instructions


@pytest.mark.parametrize(
    ("arch", "registers", "shared", "resident"),
    [(70, 32, 0, 64), (70, 168, 0, 12), (70, 169, 0, 8), (70, 32, 49152, 8), (70, 32, 49153, 4), (86, 32, 51200, 4)],
)
def test_the_scarcest_resource_bounds_occupancy(arch, registers, shared, resident):
    assert MULTIPROCESSORS[arch].resident_warps(4, registers, shared) == resident


def test_only_barriers_in_an_innermost_loop_count():
    from paribus.bench.compile.resources import loop_barriers

    inner = "$L__BB0_2:\n bar.sync 0;\n @%p3 bra $L__BB0_3;\n bar.sync 0;\n$L__BB0_3:\n @%p1 bra $L__BB0_2;\n"
    assert loop_barriers(f"bar.sync 0;\n$L__BB0_1:\n bar.sync 0;\n{inner} bra.uni $L__BB0_1;\n") == 2
    assert loop_barriers("bar.sync 0;\n") == 0


def spills_with_large_tiles(arch):
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE, Tiling

    gpu = BY_ARCHITECTURE[arch]
    tilings = gpu.narrow_heads._replace(key_value_grad=Tiling(128, 32, 4, 1))
    with mock.patch.dict(BY_ARCHITECTURE, {arch: gpu._replace(narrow_heads=tilings)}):
        return [resources.spills > 0 for resources, _ in compile_attention(arch, torch.float16, 12, 64, 0.1)]


@pytest.mark.compiles
def test_a_spill_is_seen(compilers):
    assert compilers.run(spills_with_large_tiles, 70) == [False, False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spills": 8}, "spills 8 bytes"),
        ({"shared": 98305}, "98305 bytes of shared memory"),
        ({"tensor_core_instructions": 0}, "no tensor cores"),
        ({"transposes": 1}, "tl.trans"),
    ],
)
def test_each_fault_is_reported(change, message):
    kernel = {"name": "attention", "spills": 0, "shared": 98304, "tensor_core_instructions": 1, "transposes": 0}
    [fault] = faults({"arch": 70, "precision": "fp16", "triton": "3.1.0", "kernels": [kernel, kernel | change]})
    assert message in fault


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arch", 61], "--arch 61 is unknown"),
        (["--precision", "bf16"], "sm_70 has no bf16"),
        (["--precision", "fp8"], "fp8 is unknown"),
        (["--heads", 7], "among 7 heads"),
        (["--dropout", 1], "not a rate"),
        (["--triton", "nowhere"], "holds no Triton"),
        (["--out", __file__], "cannot be made a folder"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        invoke("--arch", 70, "--out", tmp_path / "new", *arguments)
    assert not (tmp_path / "new").exists()
