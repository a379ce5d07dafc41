"""The emulator is evidence only if it fails on wrong code. Plant faults in a real kernel, and in small ones."""

import re
from unittest import mock

import pytest
import torch

from paribus.bench.compile.emulator.emulated import emulated_gpu, run_launch
from paribus.bench.compile.emulator.machine import execute
from paribus.bench.compile.emulator.program import Fault
from paribus.kernels.contract.mask import CAUSAL
from tests.kernels.test_attention import attend
from tests.support.ops import Subject

pytest_plugins = ["tests.support.compilers"]

# Two warps reverse 64 numbers through shared memory.
REVERSE = """
.extern .shared .align 16 .b8 global_smem[];
.visible .entry reverse(
    .param .u64 reverse_param_0
)
{
    .reg .pred %p<2>;
    .reg .b32 %r<6>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [reverse_param_0];
    mov.u32 %r1, %tid.x;
    setp.lt.u32 %p1, %r1, 40;
    mad.wide.u32 %rd2, %r1, 4, %rd1;
    ld.global.b32 %r2, [%rd2];
    shl.b32 %r3, %r1, 2;
    st.shared.b32 [%r3], %r2;
    bar.sync 0;
    sub.s32 %r4, 252, %r3;
    ld.shared.b32 %r5, [%r4];
    st.global.b32 [%rd2], %r5;
    ret;
}
"""


def reverse(ptx):
    numbers = torch.arange(64, dtype=torch.int32)
    execute(ptx, [numbers], grid=(1,), warps=2, shared=256)
    return numbers.tolist()


def test_a_sound_kernel_runs():
    assert reverse(REVERSE) == list(range(63, -1, -1))


def test_threads_that_branch_apart_meet_again():
    skipping = REVERSE.replace("shl.b32", "@%p1 bra $SKIP; mov.u32 %r2, 0;\n$SKIP:\nshl.b32")
    assert reverse(skipping) == [0] * 24 + list(range(39, -1, -1))


def test_a_side_path_may_lie_after_the_barrier_that_it_leads_to():
    aside = REVERSE.replace("shl.b32", "@!%p1 bra $SIDE;\n$BACK:\nshl.b32")
    aside = aside.replace("ret;", "ret;\n$SIDE:\nmov.u32 %r2, 0; bra.uni $BACK;")
    assert reverse(aside) == [0] * 24 + list(range(39, -1, -1))


def test_static_arrays_lie_apart_and_end_where_they_say():
    arrays = ".shared .align 4 .b8 _ZZ1fE4flag[4]; .shared .align 16 .b8 _ZZ1fE4tile[256];"
    static = REVERSE.split("\n", 2)[2].replace("ld.param", f"{arrays} mov.u32 %r0, _ZZ1fE4tile; ld.param")
    static = static.replace("st.shared.b32 [%r3]", "add.s32 %r5, %r0, %r3; st.shared.b32 [%r5]")
    static = static.replace("bar.sync", "st.shared.b32 [_ZZ1fE4flag], 7; bar.sync")
    static = static.replace("ld.shared", "add.s32 %r4, %r0, %r4; ld.shared")
    assert reverse(static) == list(range(63, -1, -1))
    with pytest.raises(Fault, match="bytes 20 to 276 of 272 shared"):
        reverse(static.replace("%r4, 252", "%r4, 256"))


@pytest.mark.parametrize(
    ("sound", "faulty", "message"),
    [
        ("%r2, [%rd2]", "%r2, [%rd2+4]", "out of bounds: bytes 4 to 260 of tensor"),
        ("[%rd2], %r5", "[%rd2+-4], %r5", "out of bounds: bytes -4 to 252 of tensor"),
        ("%r4, 252", "%r4, 256", "out of bounds: .* shared"),
        ("%r2, [%rd2]", "%r2, [%rd2+2]", "misaligned"),
        ("ld.shared.b32 %r5", "ld.shared.v2.b32 {%r5, %r2}", "misaligned"),
        ("bar.sync 0;", "", "race: reading"),
        ("st.global.b32 [%rd2], %r5", "st.shared.b32 [%r3], %r5", "race: changing"),
        ("st.shared.b32 [%r3]", "st.shared.b32 [global_smem]", "race: threads write different"),
        ("bar.sync", "@%p1 bar.sync", "part of a block"),
        ("bar.sync 0", "@%p1 shfl.sync.bfly.b32 %r2, %r2, 1, 31, -1", "part of a warp"),
        ("bar.sync 0", "shfl.sync.bfly.b32 %r2, %r2, 1, 31, 65535", "a mask that names only part"),
        ("%r4, 252", "%r4, %r6", "unknown register or variable %r6"),
        ("ret;", "ret; } .entry other() { ret;", "has 2 kernels"),
        ("ret;", "ret; sin.approx.f32 %r1, %r1;", "unknown instruction sin.approx.f32"),
        ("sub.s32", "sub.sat.s32", "unknown instruction sub.sat.s32"),
    ],
)
def test_a_fault_is_named(sound, faulty, message):
    assert REVERSE.count(sound) == 1
    with pytest.raises(Fault, match=message):
        reverse(REVERSE.replace(sound, faulty))


def check_attention(arch, on_launch=run_launch):
    from paribus.kernels import triton as ops

    with emulated_gpu(arch, on_launch):
        Subject("triton", ops, torch.float16, torch.device("cpu")).check(attend([40], 12, 64, CAUSAL, 0.1))


def check_edited_attention(arch, pattern, replacement):
    check_attention(arch, lambda launch: run_launch(launch, re.sub(pattern, replacement, launch.kernel.asm["ptx"])))


def check_attention_with_transposes(arch):
    from paribus.kernels.triton.launch_table import BY_ARCHITECTURE

    with mock.patch.dict(BY_ARCHITECTURE, {arch: BY_ARCHITECTURE[arch]._replace(is_volta=False)}):
        check_attention(arch)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("pattern", "replacement", "error", "message"),
    [
        (r"m8n8k4\.row\.col", "m8n8k4.row.row", AssertionError, "error .* is above"),
        (r"bar\.sync\s+0;", "", Fault, "race"),
        (r"@%p\d+ (ld\.global\.v4)", r"\1", Fault, "out of bounds"),
    ],
    ids=["fragment-layout", "no-barriers", "unmasked-loads"],
)
def test_a_fault_planted_in_attention_is_caught(compilers, pattern, replacement, error, message):
    with pytest.raises(error, match=message):
        compilers.run(check_edited_attention, 70, pattern, replacement)


@pytest.mark.compiles
def test_transposes_are_miscompiled_for_volta(compilers):
    """The reason for loading tiles twice there. Triton's own interpreter cannot see this."""
    compilers.run(check_attention, 70)
    with pytest.raises(AssertionError, match=r"result 1: error .* is above"):
        compilers.run(check_attention_with_transposes, 70)
