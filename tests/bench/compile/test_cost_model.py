import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from paribus.bench.compile.bank_conflicts import access_traffic
from paribus.bench.compile.request import Request

pytest_plugins = ["tests.support.compilers"]

LANES = np.arange(32)


@pytest.mark.parametrize(
    ("threads", "addresses", "size", "wavefronts", "conflicts"),
    [
        pytest.param(LANES, 4 * LANES, 4, 1, 0, id="a-row"),
        pytest.param(LANES, 0 * LANES, 4, 1, 0, id="a-broadcast"),
        pytest.param(LANES, 2 * LANES, 2, 1, 0, id="halves-of-a-word"),
        pytest.param(LANES, 8 * LANES, 4, 2, 1, id="every-other-word"),
        pytest.param(LANES, 128 * LANES, 4, 32, 31, id="a-column"),
        pytest.param(LANES, 132 * LANES, 4, 1, 0, id="a-padded-column"),
        pytest.param(LANES, 8 * LANES, 8, 2, 0, id="a-row-of-pairs"),
        pytest.param(LANES, 0 * LANES, 16, 4, 0, id="a-wide-broadcast"),
        pytest.param(LANES, 128 * LANES, 16, 32, 28, id="a-wide-column"),
        pytest.param(LANES, 144 * LANES, 16, 4, 0, id="a-padded-wide-column"),
        pytest.param(LANES[8:11], 128 * LANES[:3], 16, 3, 2, id="three-lanes"),
        pytest.param(np.arange(64), 4 * np.arange(64), 4, 2, 0, id="two-warps"),
    ],
)
def test_known_patterns_take_known_wavefronts(threads, addresses, size, wavefronts, conflicts):
    assert access_traffic(threads, addresses, size)[:2] == (wavefronts, conflicts)


# As NVRTC would write it. Block 0 leaves at once. A turn has one load, one shuffle, one exponential and one GEMM.
LOOP = """
.version 7.0
.target sm_70
.address_size 64
.visible .entry loop(.param .align 8 .b8 loop_param_0[16])
{
    .reg .pred %p<2>;
    .reg .b32 %r<8>;
    .reg .f32 %f<9>;
    .reg .b64 %rd<2>;
    .shared .align 16 .b8 tile[16384];
    ld.param.u64 %rd1, [loop_param_0];
    ld.param.v2.u32 {%r0, %r1}, [loop_param_0+8];
    mov.u32 %r2, %ctaid.x;
    setp.eq.u32 %p1, %r2, 0;
    @%p1 ret;
    mov.u32 %r2, %tid.x;
    mov.u32 %r3, tile;
    mad.lo.u32 %r3, %r2, %r1, %r3;
    st.shared.u32 [%r3], %r2;
    st.global.u32 [%rd1], 1;
$TURN:
    .pragma "nounroll";
    ld.volatile.shared.v4.u32 {%r4, %r5, %r6, %r7}, [%r3];
    shfl.sync.bfly.b32 %r4, %r4, 1, 31, -1;
    ex2.approx.ftz.f32 %f0, %f0;
    mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 SUMS, {%r4, %r5}, {%r6, %r7}, SUMS;
    sub.u32 %r0, %r0, 1;
    setp.ne.u32 %p1, %r0, 0;
    @%p1 bra $TURN;
    st.global.f32 [%rd1+4], %f0;
    ret;
}
""".replace("SUMS", "{%f0, %f1, %f2, %f3, %f4, %f5, %f6, %f7}")


def cost_of_loop(arch, folder, row_bytes, turns=3, ptx=LOOP):
    import triton

    from paribus.bench.compile.cost_model import tile_cost
    from paribus.bench.compile.offline import KernelLaunch

    (folder / "loop.ptx").write_text(ptx)
    ptxas = Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"
    subprocess.run([ptxas, f"-arch=sm_{arch}", "loop.ptx", "-o", "loop.cubin"], cwd=folder, check=True)
    asm = {"ptx": ptx, "cubin": (folder / "loop.cubin").read_bytes()}
    kernel = SimpleNamespace(name="loop", asm=asm, metadata=SimpleNamespace(num_warps=2, shared=0))
    fields = {"out": torch.zeros(2, dtype=torch.int32), "turns": np.int32(turns), "row": np.int32(row_bytes)}
    cost = tile_cost(KernelLaunch(kernel, (2,), fields, {"QUERIES": 32, "KEYS": 16}))
    assert not fields["out"].any()
    return cost


@pytest.mark.compiles
def test_a_planted_conflict_raises_the_cost(compilers, tmp_path):
    padded, conflicted = (compilers.run(cost_of_loop, 70, tmp_path, row_bytes) for row_bytes in (144, 128))
    turns = 2 * 8  # two warps, and eight of their tiles in 64 × 64
    assert (padded.cycles["shared"], padded.conflicts) == (turns * (4 + 1), 0)
    assert (conflicted.cycles["shared"], conflicted.conflicts) == (turns * (32 + 1), turns * 28)
    assert (conflicted.bound, conflicted.bound_by) == (turns * 33, "shared")
    assert padded.cycles["tensor"] == padded.cycles["mufu"] == turns * 8 / 4
    assert padded.instructions == padded.cycles["issue"] * 4 * 32 / 64**2


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("turns", "ptx", "message"),
    [(1, LOOP, "never goes round its loop"), (3, LOOP.replace("@%p1 bra $TURN;", ""), "has no loop")],
    ids=["one-turn", "no-loop"],
)
def test_a_kernel_that_the_model_cannot_count_is_refused(compilers, tmp_path, turns, ptx, message):
    with pytest.raises(ValueError, match=message):
        compilers.run(cost_of_loop, 70, tmp_path, 144, turns, ptx)


def test_the_hot_loop_is_the_shortest_with_a_gemm():
    pytest.importorskip("triton")
    from paribus.bench.compile.sass import hot_loop

    def loop(number, *body):
        lines = [f"    /*00a0*/  {line} ;\n" for line in (*body, f"@!P0 BRA `(.L_x_{number})")]
        return f".L_x_{number}:\n{''.join(lines)}"

    gemm = "HMMA.884.F32.F32.STEP0 R0, R2.ROW, R4.COL, R0"
    listing = loop(0, "NOP") + loop(1, gemm, "FSEL R0", "FSEL R1") + loop(2, "@P1 LDS.U R2, [R3]", gemm)
    assert hot_loop(listing) == ["LDS.U", "HMMA.884.F32.F32.STEP0", "BRA"]


def costs(arch, dropout=0.1, all_tiles=False):
    from paribus.bench.compile.tilings import attention_costs

    return attention_costs(Request(arch, "bf16" if arch >= 80 else "fp16", dropout=dropout), all_tiles)


def offered_on(arch):
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE

    gpu = BY_ARCHITECTURE[arch]
    return [["default", *(tiling.name for tiling in own)] for own in zip(*gpu.rivals, gpu.cuda, strict=True)]


@pytest.mark.compiles
def test_attention_on_volta_stays_within_its_cycles(compilers):
    rows = compilers.run(costs, 70, 0.1, True)
    for kernel, offered in zip(dict.fromkeys(row["name"] for row in rows), compilers.run(offered_on, 70), strict=True):
        assert {row["tiles"] for row in rows if row["name"] == kernel} == set(offered)
    # A GEMM of 64 × 64 × 64 takes the tensor cores 512 cycles. Forward has two, and backward five or more.
    for tiles, limit in {"default": 8700, "cuda": 5500}.items():
        own = [row for row in rows if row["tiles"] == tiles]
        assert own[0]["cycles"]["tensor"] == 2 * 512
        assert 7 * 512 <= sum(row["cycles"]["tensor"] for row in own) < sum(row["bound"] for row in own) <= limit
    assert all(row["conflicts"] <= row["cycles"]["shared"] / 8 for row in rows)


@pytest.mark.compiles
def test_dropout_on_hopper_stays_within_its_instructions(compilers):
    dropping, plain = (sum(row["instructions"] for row in compilers.run(costs, 90, rate)) for rate in (0.1, 0.0))
    assert plain < dropping <= 1.5 * plain
    assert plain <= 32
