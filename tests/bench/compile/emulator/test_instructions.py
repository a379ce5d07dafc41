"""What NVRTC writes and Triton does not. Triton's instructions are tested by running its kernels."""

import numpy as np
import pytest
import torch

from paribus.bench.compile.emulator.machine import execute
from paribus.bench.compile.emulator.program import Fault

# One warp. `BODY` finds its lane in %r0, and what it leaves in %r1 is stored.
KERNEL = """
.visible .entry f(
    .param .align 8 .b8 f_param_0[32]
)
.maxntid 32, 1, 1
{
    .reg .pred %p<2>;
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    mov.u32 %r0, %tid.x;
    BODY;
    ld.param.u64 %rd1, [f_param_0];
    cvta.to.global.u64 %rd2, %rd1;
    mad.wide.u32 %rd2, %r0, 4, %rd2;
    st.global.u32 [%rd2], %r1;
    ret;
}
"""
FIELDS = [np.int64(-5 << 32), np.int32(7), np.float32(8), np.int32(9)]
LANES = np.arange(32)


def run(body, fields=FIELDS):
    out = torch.arange(100, 132, dtype=torch.int32)
    execute(KERNEL.replace("BODY", body), [out, *fields], grid=(1,), warps=1, shared=0)
    return out.numpy()


def flag(body):
    return f"{body}; selp.b32 %r1, 1, 0, %p1"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.param.u64 %rd1, [f_param_0+8]; mov.b64 {_, %r1}, %rd1", -5),
        ("ld.param.v2.u32 {%r2, %r1}, [f_param_0+16]", 8.0),
        ("mov.b64 %rd1, f_param_0; ld.param.u32 %r1, [%rd1+24]", 9),
        ("ld.param.u64 %rd1, [f_param_0]; ld.global.nc.u32 %r1, [%rd1+8]", 102),
        ("lg2.approx.ftz.f32 %r1, 0f41000000", 3.0),
        ("rcp.rn.f32 %r1, 0f41000000", 0.125),
        ("div.approx.f32 %r1, 0f40400000, 0f41000000", 0.375),
        ("div.s32 %r1, -7, 2", -3),
        ("rem.s32 %r1, -7, 2", -1),
        ("mul.hi.s32 %r1, -2, 3", -1),
        ("mul.hi.u32 %r1, -2, 3", 2),
        ("bfi.b32 %r1, 0x1A5, 0x7777, 4, 8", 0x7A57),
        ("bfi.b32 %r1, %r0, 3, 2, 32", 4 * LANES + 3),
        ("shf.l.wrap.b32 %r1, 0xAB000000, 0x12, 40", 0x12AB),
        ("shf.r.wrap.b32 %r1, 0xAB000000, 0x12, 24", 0x12AB),
        ("prmt.b32 %r1, 0x8012, 0x34, 0x8940", 0x00FF3412),
        ("fma.rn.f16x2 %r1, 0x40003C00, 0x42004000, 0x3C003C00", 0x47004200),  # (2, 1) × (3, 2) + 1
        (flag("setp.geu.f32 %p1, 0f7FFFFFFF, 0f00000000"), 1),
        (flag("setp.ge.f32 %p1, 0f7FFFFFFF, 0f00000000"), 0),
        (flag("setp.eq.u32 %p0, %r0, 5; vote.sync.any.pred %p1, %p0, -1"), 1),
        (flag("setp.ne.u32 %p0, %r0, 5; vote.sync.all.pred %p1, %p0, -1"), 0),
        ("mov.u32 %r2, 31; mov.u32 %r3, -1; shfl.sync.bfly.b32 %r1|%p1, %r0, 2, %r2, %r3", LANES ^ 2),
        ("shfl.sync.idx.b32 %r1, %r0, 7, 0x1C1F, -1", LANES | 3),  # in segments of 4
        ("shfl.sync.up.b32 %r1, %r0, 1, 0x1800, -1", LANES - (LANES % 8 > 0)),
        (flag("shfl.sync.down.b32 %r2|%p1, %r0, 2, 31, -1"), LANES < 30),
        ("mov.u32 %r1, 4; { .reg .b32 %r1; mov.u32 %r1, 5; }", 4),
        ("{.reg .b32 t; mov.b32 t, 0x10000; { .reg .b16 t, hi; mov.b32 {t, hi}, 1; } mov.b32 %r1, t;}", 0x10000),
        ("mov.u32 %r1, 0; { .reg .pred p; setp.lt.u32 p, %r0, 3; @p mov.u32 %r1, %ntid.x; }", 32 * (LANES < 3)),
    ],
)
def test_an_instruction_does_what_the_manual_says(body, expected):
    out = run(body)
    np.testing.assert_array_equal(out.view(np.float32) if isinstance(expected, float) else out, expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (FIELDS[:-1], "have 24 bytes, and the kernel's struct has 32"),
        (FIELDS[::-1], "field 4 would be misaligned"),
        ([*FIELDS[:-1], 9], "field 4 is 9, which has no size"),
    ],
)
def test_fields_that_do_not_fit_the_struct_are_refused(fields, message):
    with pytest.raises(Fault, match=message):
        run("mov.u32 %r1, 0", fields)
