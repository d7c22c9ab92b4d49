"""Runs code from a compiler that is proven on hardware, which a simulator that misread the ISA would break.

Each test also checks that the PTX holds the instructions that it is meant to prove.
"""

import re

import numpy as np
import pytest
import triton_kernels as kernels
from triton.experimental.gluon import language as gl
from triton_launcher import BYTES, Descriptor, Tensor, run


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape)


def operands(m, n, k, dtype, k_major):
    a, b = integers(m, k), integers(n, 1, k)[:, 0]
    return Tensor(a if k_major else a.T, dtype), Tensor(b if k_major else b.T, dtype), a @ b.T


def blank(shape, dtype):
    return Tensor(np.full(shape, np.nan), dtype)


def shared_layout(swizzle, dtype, **options):
    return gl.NVMMASharedLayout(swizzle, 8 * BYTES[dtype], rank=2, **options)


@pytest.mark.parametrize(
    ("m", "dtype", "k_major", "instructions"),
    [
        (32, "fp16", True, [r"cp\.async\.cg", r"ldmatrix\S*x4\.shared", r"mma\S*m16n8k16\S*\.f16"]),
        (32, "bf16", False, [r"ldmatrix\S*trans", r"mma\S*m16n8k16\S*\.bf16"]),
        (32, "fp32", True, [r"mma\S*m16n8k8\S*\.tf32"]),
        (128, "fp16", True, [r"cp\.async\.cg", r"wgmma\S*k16\S*\.f16", r"wgmma\.wait_group\S* 1"]),
    ],
)
def test_matmul_by_pointer(m, dtype, k_major, instructions):
    a, b, expected = operands(m, 64, 160, dtype, k_major)
    c = blank(expected.shape, "fp16")
    ptx = run(kernels.matmul, [a, b, c], {"m": m, "n": 64, "k": 160, "step": 32, "k_major": k_major})
    assert [pattern for pattern in instructions if not re.search(pattern, ptx)] == []
    np.testing.assert_array_equal(c.read(), expected)


def check_tma_matmul(swizzle, dtype="fp16", *, k_major=True, a_in_registers=False, blocks=1):
    """The tensors end inside their last boxes, so loads are filled and stores are clipped."""
    m, n, step = 64 * blocks, 128, 128 // BYTES[dtype]
    a, b, expected = operands(m - 8, n - 8, 3 * step - 8, dtype, k_major)
    c = blank(expected.shape, "fp16")
    split, copied = ({"cga_layout": [basis] * (blocks - 1)} for basis in ([1, 0], [0, 0]))
    arguments = [
        Descriptor(a, [m, step] if k_major else [step, m], shared_layout(swizzle, dtype, **split)),
        Descriptor(b, [n, step] if k_major else [step, n], shared_layout(swizzle, dtype, **copied)),
        Descriptor(c, [m, n], shared_layout(swizzle, "fp16", **split)),
        3 * step,
    ]
    layout = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, n, 32 // BYTES[dtype]], **split)
    constants = {
        "layout": layout,
        "k_major": k_major,
        "a_in_registers": a_in_registers,
        "multicast": blocks > 1,
    }
    ptx = run(kernels.tma_matmul, arguments, constants, num_ctas=blocks)
    assert "wgmma.mma_async" in ptx
    assert "stmatrix" in ptx
    np.testing.assert_array_equal(c.read(), expected)
    return ptx


@pytest.mark.parametrize("k_major", [True, False])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_each_swizzle(swizzle, k_major):
    ptx = check_tma_matmul(swizzle, "fp16" if k_major else "bf16", k_major=k_major)
    assert re.search(r"wgmma.*1, 1, 0, 0;" if k_major else r"wgmma.*1, 1, 1, 1;", ptx)


@pytest.mark.parametrize("k_major", [True, False])
def test_no_swizzle(k_major):
    a, b, expected = operands(64, 64, 64, "fp16", k_major=True)
    c = blank(expected.shape, "fp32")
    # The bits of an offset, as steps along (inner, outer): an 8 x 8 core matrix, then the rest.
    bases = [
        [1, 0],
        [2, 0],
        [4, 0],
        [0, 1],
        [0, 2],
        [0, 4],
        [8, 0],
        [16, 0],
        [32, 0],
        [0, 8],
        [0, 16],
        [0, 32],
    ]
    by_column, by_row = gl.SharedLinearLayout(bases), gl.SharedLinearLayout([basis[::-1] for basis in bases])
    constants = {
        "layout": gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]),
        "a_layout": by_row if k_major else by_column,
        "b_layout": by_column if k_major else by_row,
    }
    ptx = run(kernels.unswizzled_matmul, [a, b, c], constants)
    assert re.search(r"wgmma.*1, 1, 0, 0;" if k_major else r"wgmma.*1, 1, 1, 1;", ptx)
    np.testing.assert_array_equal(c.read(), expected)


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_a_in_registers(dtype):
    assert re.search(r"wgmma.*\}, \{", check_tma_matmul(128, dtype, a_in_registers=True))


def test_tf32_from_shared_memory():
    assert "k8.f32.tf32.tf32" in check_tma_matmul(64, "fp32")


def test_multicast():
    assert "multicast::cluster" in check_tma_matmul(128, blocks=2)


def test_convolution_through_im2col():
    # Nothing is the same along both axes, so that a swap would show.
    (height, width), stride, before, after, dilation = (3, 2), (1, 2), (2, 1), (1, 0), 2
    x, w = integers(3, 9, 12, 32), integers(16, height, width, 32)
    reach = [(side - 1) * dilation for side in (height, width)]
    padded = np.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, [r + 1 for r in reach], (1, 2))
    expected = np.einsum(
        "npqcrs,krsc->npqk", windows[:, :: stride[0], :: stride[1], :, ::dilation, ::dilation], w
    )
    y = blank((expected.size // 16, 16), "fp32")
    corners = [-pad for pad in before], [pad - r for pad, r in zip(after, reach, strict=True)]
    arguments = [
        Descriptor(Tensor(x, "fp16"), [64, 32], shared_layout(64, "fp16"), corners, [1, *stride, 1]),
        Descriptor(Tensor(w.reshape(16, -1), "fp16"), [16, 32], shared_layout(64, "fp16")),
        Descriptor(y, [64, 16], shared_layout(64, "fp32")),
        *expected.shape[1:3],
        *stride,
        *before,
    ]
    constants = {
        "height": height,
        "width": width,
        "dilation": dilation,
        "layout": gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16]),
    }
    ptx = run(kernels.convolution, arguments, constants, programs=-(-len(y.host) // 64), maxnreg=128)
    assert ".im2col" in ptx
    assert "setmaxnreg" in ptx
    np.testing.assert_array_equal(y.read(), expected.reshape(-1, 16))


def blocked(run_length=1, order=(1, 0), **options):
    return gl.BlockedLayout([1, run_length], [4, 8], [4, 1], list(order), **options)


@pytest.mark.parametrize(
    ("sizes", "dtype", "swizzle"), [((150,), "fp16", 128), ((9, 14), "fp32", 128), ((4, 7, 6), "fp16", 64)]
)
def test_long_im2col_strips_of_each_rank(sizes, dtype, swizzle):
    """The strip starts inside a line, covers padding and missing channels, and ends past the last image."""
    axes, channels, length = len(sizes), swizzle // BYTES[dtype], 512
    lower, upper, steps, shifts = (
        [*values[-axes:]] for values in ([-1, -2, -3], [0, -1, 2], [1, 2, 1], [1, 2, 0])
    )
    x = integers(2, *sizes, channels - 8)
    padded = np.pad(x, [(0, 0), *[(8, 8)] * axes, (0, 8)])
    walks = [
        8 + shift + np.arange(low, size + high, step)
        for size, low, high, step, shift in zip(sizes, lower, upper, steps, shifts, strict=True)
    ]
    walked = padded[np.ix_(range(2), *walks)].reshape(-1, channels)[5:]
    y = blank((length, channels), dtype)
    strip = Descriptor(
        Tensor(x, dtype), [length, channels], shared_layout(swizzle, dtype), (lower, upper), [1, *steps, 1]
    )
    constants = {"start": (0, *lower[:-1], lower[-1] + 5, 0), "shifts": (*shifts,), "layout": blocked(4)}
    assert f"tensor.{axes + 2}d" in run(kernels.copy_strip, [strip, y], constants)
    np.testing.assert_array_equal(y.read(), np.pad(walked, [(0, length - len(walked)), (0, 0)]))


def test_copies_that_complete_on_an_mbarrier():
    x, y = integers(64, 64), blank((64, 64), "fp32")
    constants = {"layout": blocked(), "other": blocked(4), "shared": gl.SwizzledSharedLayout(1, 1, 1, [1, 0])}
    assert "cp.async.mbarrier.arrive.noinc" in run(
        kernels.copy_behind_mbarrier, [Tensor(x, "fp32"), y], constants
    )
    np.testing.assert_array_equal(y.read(), np.where(np.arange(64)[:, None] < 50, x, 0))


def test_memory_and_mbarriers_of_another_block():
    x, y = integers(64, 64), blank((64, 64), "fp32")
    constants = {"by_rows": blocked(4, cga_layout=[[1, 0]]), "by_columns": blocked(4, cga_layout=[[0, 1]])}
    ptx = run(kernels.exchange_in_cluster, [Tensor(x, "fp32"), y], constants, num_ctas=2)
    wanted = [
        "mapa",
        r"ld\S*shared::cluster",
        r"mbarrier\.arrive\S*shared::cluster",
        r"cluster\.arrive\.relaxed",
    ]
    assert [pattern for pattern in wanted if not re.search(pattern, ptx)] == []
    np.testing.assert_array_equal(y.read(), x)
