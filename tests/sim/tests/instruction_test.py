"""Instructions that plain C++ does not reliably produce, on values worked out from the ISA."""

import numpy as np
import pytest
from triton_kernels import instruction
from triton_launcher import Tensor, run

LANES = np.arange(32)
ONE, NAN = 0x3F800000, 0x7FFFFFFF


def predicate(text):
    return f"{{ .reg .pred p, q; setp.ne.b32 q, $3, 0; {text} selp.b32 $0, 1, 0, p; }}"


CASES = [
    ("prmt.b32 $0, $1, $2, $3;", (0x83828100, 0x07060504, 0x8970), 0x00FF0700),
    ("lop3.b32 $0, $1, $2, $3, 0xca;", (0xFF00, 0x1234, 0xABCD), 0x12CD),
    ("shf.l.wrap.b32 $0, $1, $2, $3;", (0xA0000000, 1, 36), 0x1A),
    ("shf.r.clamp.b32 $0, $1, $2, $3;", (5, 7, 99), 7),
    ("bfe.s32 $0, $1, $2, $3;", (0xA50, 4, 8), 0xFFFFFFA5),
    ("bfe.u32 $0, $1, $2, $3;", (0xF0000000, 30, 8), 3),
    ("bfi.b32 $0, $1, $2, 4, $3;", (0xFAB, 0x1234, 8), 0x1AB4),
    ("bfind.s32 $0, $1;", (0xFFFFFF00, 0, 0), 7),
    ("{ .reg .b32 t; brev.b32 t, $1; clz.b32 t, t; popc.b32 $0, t; }", (0x80, 0, 0), 3),
    ("mad.hi.s32 $0, $1, $2, $3;", (0xC0000000, 8, 5), 3),
    ("add.u16x2 $0, $1, $2;", (0x00010005, 0xFFFFFFFF, 0), 0x00000004),
    ("min.u16x2 $0, $1, $2;", (0x8000FFFF, 0x90000001, 0), 0x80000001),
    ("max.u16x2 $0, $1, $2;", (0x8000FFFF, 0x7FFF0001, 0), 0x8000FFFF),
    ("shl.b32 $0, $1, $2;", (1, 32, 0), 0),
    ("cvt.sat.u8.s32 $0, $1;", (300, 0, 0), 255),
    ("cvt.rzi.s32.f32 $0, $1;", (NAN, 0, 0), 0),
    ("cvt.rz.f16x2.f32 $0, $1, $2;", (0x47C00000, 0x3F803FFF, 0), 0x7BFF3C01),
    ("cvt.rn.relu.bf16x2.f32 $0, $1, $2;", (0xBF800000, 0x3F808001, 0), 0x00003F81),
    ("add.rp.f32 $0, $1, $2;", (ONE, 1, 0), ONE + 1),
    ("add.ftz.f32 $0, $1, $2;", (1, 1, 0), 0),
    ("max.f32 $0, $1, $2;", (NAN, ONE, 0), ONE),
    ("max.NaN.f32 $0, $1, $2;", (ONE, NAN, 0), NAN),
    ("min.f32 $0, $1, $2;", (0, 0x80000000, 0), 0x80000000),
    ("fma.rn.f16x2 $0, $1, $2, $3;", (0x40004200, 0x4000C000, 0x3C003C00), 0x4500C500),
    ("max.NaN.bf16x2 $0, $1, $2;", (0x7FC03F80, 0x3F804000, 0), 0x7FFF4000),
    (predicate("testp.finite.f32 p, $1;"), (0x7F800000, 0, 0), 0),
    (predicate("setp.ltu.and.f32 p, $1, $2, !q;"), (NAN, 0, LANES % 2), 1 - LANES % 2),
    (
        predicate("vote.sync.any.pred p, q, $2;"),
        (0, np.where(LANES < 16, 0xFFFF, 0xFFFF0000), LANES == 3),
        LANES < 16,
    ),
    (
        "shfl.sync.up.b32 $0, $1, 3, 0x1800, -1;",
        (LANES, 0, 0),
        np.where(LANES % 8 < 3, LANES, LANES - 3),
    ),
    ("shfl.sync.idx.b32 $0, $1, $2, 0x1c1f, -1;", (LANES, 6, 0), LANES // 4 * 4 + 2),
    (
        "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;",
        (np.arange(64, dtype=np.uint16).view(np.uint32), 0, 0),
        np.arange(64, dtype=np.uint16).reshape(8, 8).T.flatten().view(np.uint32),
    ),
    (
        "{ .reg .b32 t; T: .branchtargets A, B; mov.b32 t, 5; brx.idx $1, T; "
        "A: add.s32 t, t, 2; B: mov.b32 $0, t; }",
        (LANES % 2, 0, 0),
        7 - LANES % 2 * 2,
    ),
]


@pytest.mark.parametrize(("text", "inputs", "expected"), CASES)
def test_instruction(text, inputs, expected):
    tensors = [Tensor(np.broadcast_to(values, 32).copy(), "i32") for values in (*inputs, 0xDEAD)]
    run(instruction, tensors, {"text": text}, num_warps=1)
    np.testing.assert_array_equal(tensors[-1].read(), expected)
