"""Edge cases of single PTX instructions, and PTX that the emulator rejects.

`RESULTS` is also tested on hardware, which checks the emulator's interpretation of the PTX manual.
"""

import numpy as np
import pytest

from tests.support import ptx_emulator
from tests.support.gpu_fixtures import check_no_spills
from tests.support.ptx_emulator import KernelFaultError, UnsupportedPtxError

pytestmark = pytest.mark.cuda

MODULE = """
.version 7.8
.target sm_75
.address_size 64
.global .align 4 .u32 table[3] = {5, 6};
.func (.param .align 4 .b8 pair[8]) divide(.param .b32 dividend)
{
    .reg .b32 %r<3>;
    ld.param.b32 %r0, [dividend];
    div.s32 %r1, %r0, 7;
    rem.s32 %r2, %r0, 7;
    st.param.b32 [pair+0], %r1;
    st.param.b32 [pair+4], %r2;
    ret;
}
.visible .entry probe(.param .u64 output) LIMITS
{
    .reg .pred p, q;
    .reg .b16 h, k;
    .reg .b32 r, s, t;
    .reg .b64 x, y, out;
    .reg .f32 f;
    .shared .align 8 .b8 tile[16];
    .local .align 8 .b8 scratch[16];
    ld.param.u64 out, [output];
    BODY
    ret;
}
"""
CALL = """{ .param .b32 a; .param .align 4 .b8 b[8]; st.param.b32 [a], -23;
    call.uni (b), divide, (a);
    ld.param.b32 s, [b]; ld.param.b32 t, [b+4]; } mad.lo.s32 r, s, 10, t;"""
RESULTS = {
    "cvt.rzi.s32.f32 r, 0f7F800000;": 0x7FFFFFFF,
    "cvt.rzi.u32.f32 r, 0fBF800000;": 0,
    "cvt.rzi.s32.f32 r, 0f7FC00000;": 0,
    "cvt.rni.s32.f32 r, 0f40200000;": 2,
    "cvt.rmi.s32.f32 r, 0fBFC00000;": -2,
    "cvt.sat.s8.s32 r, -300;": -128,
    "cvt.sat.f32.f32 r, 0f40200000;": 0x3F800000,
    "cvt.rz.f32.u32 r, 0xFFFFFFFF;": 0x4F7FFFFF,
    "cvt.rp.f32.f64 r, 0d3FF0000000000001;": 0x3F800001,
    "cvt.rn.f16.f32 h, 0f477FF000; cvt.rz.f16.f32 k, 0f477FF000; mov.b32 r, {h, k};": 0x7BFF7C00,
    "mov.b16 h, 0x8001; cvt.f32.f16 r, h;": 0xB3800000,
    "mov.b16 h, 0x3E00; fma.rn.f16 k, h, h, h; mov.b32 r, {k, h};": 0x3E004380,
    "add.rp.f32 r, 0f3F800000, 0f00800000;": 0x3F800001,
    "fma.rm.f32 r, 0f3F800000, 0f3F800000, 0f80800000;": 0x3F7FFFFF,
    "mul.f32 r, 0f80800000, 0f3F000000;": 0x80400000,
    "mul.ftz.f32 r, 0f80800000, 0f3F000000;": 0x80000000,
    "mov.f32 f, 0f00400000; mul.ftz.f32 r, f, 0f4B000000;": 0,
    "min.f32 r, 0f7FC00000, 0f3F800000;": 0x3F800000,
    "copysign.f32 r, 0fC0000000, 0f3F800000;": 0xBF800000,
    "ex2.approx.ftz.f32 r, 0fC3000000;": 0,
    "setp.ne.f32 p|q, 0f7FC00000, 0f00000000; selp.b32 s, 1, 0, p; selp.b32 r, s, 2, q;": 0,
    "setp.ltu.f32 p, 0f7FC00000, 0f00000000; selp.b32 r, 1, 0, p;": 1,
    "mul.hi.s32 r, -2, 0x40000001;": -1,
    "mul.hi.u64 x, -1, 7; cvt.u32.u64 r, x;": 6,
    "mad.wide.u32 x, -1, 4, 5; mov.b64 {s, r}, x;": 4,
    "add.cc.u32 s, -1, 1; addc.u32 r, 1, 1;": 3,
    "sub.cc.u32 s, 0, 1; subc.u32 r, 5, 1;": 3,
    "rem.s64 x, -7, 2; cvt.u32.u64 r, x;": -1,
    "shl.b32 r, 1, 32;": 0,
    "shr.s32 r, -8, 40;": -1,
    "shf.l.wrap.b32 r, 0x80000000, 1, 33;": 3,
    "shf.r.clamp.b32 r, 1, 2, 40;": 2,
    "bfe.s32 r, 0xF00, 8, 4;": -1,
    "bfe.u32 r, 0xF0000000, 28, 8;": 15,
    "bfi.b32 r, 0xAB, -1, 8, 4;": 0xFFFFFBFF,
    "clz.b32 r, 0;": 32,
    "popc.b64 r, -2;": 63,
    "brev.b32 r, 6;": 0x60000000,
    "bfind.shiftamt.u32 r, 6;": 29,
    "prmt.b32 r, 0x03020180, 0x07060504, 0x8471;": 0xFF040701,
    "lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x96;": 0x96,
    "dp4a.s32.u32 r, 0xFF020304, 0xFF010101, 1000;": 754,
    "st.shared.v2.b16 [tile+4], {0x80, 2}; ld.volatile.shared.s8 r, [tile+4];": -128,
    "cvta.shared.u64 x, tile; st.b32 [x+8], 9; ld.shared.b32 r, [tile+8];": 9,
    "cvta.local.u64 x, scratch; st.local.b32 [scratch+8], 4; ld.b32 r, [x+8];": 4,
    "st.shared.b32 [tile], 2; atom.shared.inc.u32 s, [tile], 2; ld.shared.b32 r, [tile];": 0,
    "ld.global.nc.b32 s, [table+4]; ld.relaxed.gpu.global.b32 t, [table+8]; add.s32 r, s, t;": 6,
    "mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; bra L; L: } { bra L; mov.b32 r, 3; L: }": 1,
    CALL: -32,
}


def make_module(body, limits=""):
    return MODULE.replace("BODY", body).replace("LIMITS", limits)


def run_body(body, threads=1, **options):
    out = np.zeros(4, np.uint32)
    ptx_emulator.Kernel(make_module(body))((1,), (threads,), (out,), **options)
    return out


@pytest.mark.small
def test_instruction_edge_cases(cuda):
    body = "\n".join(f"{code} st.b32 [out+{4 * i}], r;" for i, code in enumerate(RESULTS))
    out = cuda.xp.zeros(len(RESULTS), np.uint32)
    cuda.load_kernel(make_module(body), 0)((1,), (1,), (out,))
    actual = dict(zip(RESULTS, map(hex, out.tolist()), strict=True))
    assert actual == {code: hex(bits % 2**32) for code, bits in RESULTS.items()}


def test_every_half_widens_and_narrows_as_in_numpy():
    body = """mov.u32 s, %ctaid.x; mul.wide.u32 x, s, 8; add.u64 x, x, out;
        cvt.u16.u32 h, s; cvt.f32.f16 f, h; st.f32 [x], f;
        mul.rn.f32 f, f, 0f3FC00000; cvt.rn.f16.f32 k, f; st.b16 [x+4], k;"""
    out = np.zeros(2**16, [("wide", "f4"), ("narrow", "f2"), ("padding", "f2")])
    ptx_emulator.Kernel(make_module(body))((2**16,), (1,), (out,))
    with np.errstate(all="ignore"):
        wide = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
        np.testing.assert_array_equal(out["wide"], wide)
        np.testing.assert_array_equal(out["narrow"], (wide * np.float32(1.5)).astype(np.float16))


def test_unwritten_registers_and_memory_are_poisoned():
    body = "ld.shared.b32 s, [tile]; ld.local.b32 t, [scratch]; st.v4.b32 [out], {r, s, t, f};"
    assert np.isnan(run_body(body).view(np.float32)).all()


ODD_LANES = "mov.u32 r, %tid.x; and.b32 r, r, 1; setp.eq.u32 p, r, 1;"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.v2.b32 {r, s}, [out+4];", "misaligned"),
        ("st.global.b32 [out+-4], 1;", "global access out of bounds"),
        ("ld.local.b32 r, [scratch+16];", "local access out of bounds"),
        ("ld.global.b32 r, [table+12];", "global access out of bounds"),
        ("div.u32 r, 1, 0;", "division by zero"),
        ("trap;", "trap"),
        ("bar.warp.sync 1;", "not in its own mask"),
        (ODD_LANES + "@p bar.sync 0; @!p bar.warp.sync -1;", "deadlock"),
        (ODD_LANES + "@p bar.sync 0;\n@!p bar.sync 0;", "two barriers"),
        ("L: ld.volatile.b32 r, [out]; bra L;", "time limit"),
    ],
)
def test_faults_are_reported_and_leave_the_emulator_usable(body, message):
    with pytest.raises(KernelFaultError, match=message):
        run_body(body, threads=32, seconds=0 if message == "time limit" else 60)
    counts = run_body(ODD_LANES + "@p exit; bar.sync 0; red.add.u32 [out], 1;", threads=32)
    assert counts[0] == 16


@pytest.mark.parametrize(
    "body",
    [
        "activemask.b32 r;",
        "add.sat.s32 r, 1, 2;",
        "add.f16x2 r, s, t;",
        "mov.u32 r, %clock;",
        "bar.sync 0, 32;",
        "cp.async.ca.shared.global [r], [out], 4, 0;",
    ],
)
def test_unsupported_instructions_are_rejected(body):
    with pytest.raises(UnsupportedPtxError):
        run_body(body)


@pytest.mark.parametrize(
    ("grid", "args", "error"),
    [
        ((1,), (), TypeError),
        ((1,), (np.int32(0),), TypeError),
        ((1,), (np.float64(0),), TypeError),
        ((1,), (0,), TypeError),
        ((0,), (np.int64(0),), ValueError),
        ((1, 2), (np.int64(0),), UnsupportedPtxError),
    ],
)
def test_invalid_launch_is_rejected(grid, args, error):
    with pytest.raises(error):
        ptx_emulator.Kernel(make_module(""))(grid, (1,), args)


def test_a_kernel_that_spills_registers_fails_its_test():
    if ptx_emulator.assembler.find_ptxas() is None:
        pytest.skip("needs ptxas")
    loads = "".join(f"ld.volatile.b32 v{i}, [out+{4 * i}];" for i in range(100))
    stores = "".join(f"st.volatile.b32 [out+{4 * i}], v{99 - i};" for i in range(100))
    body = f".reg .b32 v<100>; {loads}{stores}"
    check_no_spills(make_module(body))
    with pytest.raises(pytest.fail.Exception, match="spilled"):
        check_no_spills(make_module(body, limits=".maxnreg 32"))
