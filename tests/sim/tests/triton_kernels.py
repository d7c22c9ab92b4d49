"""Kernels whose machine-level choices (fragments, descriptors, swizzles, barriers) Triton makes."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import cluster, mbarrier, tma


@triton.jit
def matmul(
    a,
    b,
    c,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    step: tl.constexpr,
    k_major: tl.constexpr,
):
    """One block, loading by pointer. Both inputs are K-major or both are MN-major."""
    rows, columns = tl.arange(0, m)[:, None], tl.arange(0, n)[None, :]
    sums = tl.zeros((m, n), tl.float32)
    for start in range(0, k, step):
        ks = start + tl.arange(0, step)
        left = tl.load(a + (rows * k + ks[None, :] if k_major else rows + ks[None, :] * m))
        right = tl.load(b + (columns * k + ks[:, None] if k_major else columns + ks[:, None] * n))
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums.to(c.dtype.element_ty))


@triton.jit
def instruction(a, b, c, d, text: tl.constexpr):
    """One warp runs `text` on registers $1, $2 and $3, and leaves its result in $0."""
    lanes = tl.arange(0, 32)
    inputs = [tl.load(a + lanes), tl.load(b + lanes), tl.load(c + lanes)]
    tl.store(
        d + lanes,
        tl.inline_asm_elementwise(text, "=r,r,r,r", inputs, tl.int32, is_pure=False, pack=1),
    )


@gluon.jit
def tile_of(tensor):
    return gl.allocate_shared_memory(tensor.dtype, tensor.block_type.shape, tensor.layout)


@gluon.jit
def new_barrier():
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, count=1)
    return barrier


@gluon.jit
def store_sums(c, sums, row):
    tile = tile_of(c)
    tile.store(sums.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, 0], tile)
    tma.store_wait(0)


@gluon.jit
def tma_matmul(
    a,
    b,
    c,
    k,
    layout: gl.constexpr,
    k_major: gl.constexpr,
    a_in_registers: gl.constexpr,
    multicast: gl.constexpr,
):
    """One block or cluster, loading and storing by TMA."""
    left, right, barrier = tile_of(a), tile_of(b), new_barrier()
    step: gl.constexpr = a.block_type.shape[1 if k_major else 0]
    sums = gl.zeros(c.block_type.shape, gl.float32, layout)
    for start in range(0, k, step):
        at = [0, start] if k_major else [start, 0]
        mbarrier.expect(barrier, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, at, barrier, left)
        tma.async_load(b, at, barrier, right, multicast=multicast)
        mbarrier.wait(barrier, start // step % 2)
        x = left if k_major else left.permute((1, 0))
        y = right.permute((1, 0)) if k_major else right
        if a_in_registers:
            sums = hopper.warpgroup_mma(
                x.load(gl.DotOperandLayout(0, layout, 32 // a.dtype.primitive_bitwidth)),
                y,
                sums,
            )
        else:
            sums = hopper.warpgroup_mma(x, y, sums)
        if multicast:
            cluster.barrier()
    mbarrier.invalidate(barrier)
    store_sums(c, sums, 0)


@gluon.jit
def unswizzled_matmul(a, b, c, layout: gl.constexpr, a_layout: gl.constexpr, b_layout: gl.constexpr):
    """64 x 64 x 64 from tiles of bare core matrices, which TMA alone does not make."""
    rows = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    left = gl.allocate_shared_memory(gl.float16, [64, 64], a_layout, gl.load(a + rows * 64 + columns))
    right = gl.allocate_shared_memory(gl.float16, [64, 64], b_layout, gl.load(b + columns * 64 + rows))
    hopper.fence_async_shared()
    sums = hopper.warpgroup_mma(left, right, gl.zeros([64, 64], gl.float32, layout))
    gl.store(c + rows * 64 + columns, sums)


@gluon.jit
def load_taps(
    x,
    w,
    left,
    right,
    full,
    empty,
    image,
    top,
    side,
    height: gl.constexpr,
    width: gl.constexpr,
    dilation: gl.constexpr,
):
    for tap in range(height * width):
        mbarrier.wait(empty, tap % 2 ^ 1)
        mbarrier.expect(full, x.nbytes_per_cta + w.nbytes_per_cta)
        offsets = [
            (tap // width * dilation).to(gl.int16),
            (tap % width * dilation).to(gl.int16),
        ]
        tma.async_load_im2col(x, [image, top, side, 0], offsets, full, left)
        tma.async_load(w, [0, tap * w.block_type.shape[1]], full, right)


@gluon.jit
def multiply_taps(y, left, right, full, empty, taps: gl.constexpr, layout: gl.constexpr):
    sums = gl.zeros(y.block_type.shape, gl.float32, layout)
    for tap in range(taps):
        mbarrier.wait(full, tap % 2)
        sums = hopper.warpgroup_mma(left, right.permute((1, 0)), sums, is_async=True)
        sums = hopper.warpgroup_mma_wait(0, deps=[sums])
        mbarrier.arrive(empty)
    store_sums(y, sums, gl.program_id(0) * y.block_type.shape[0])


@gluon.jit
def convolution(
    x,
    w,
    y,
    rows,
    columns,
    stride_h,
    stride_w,
    pad_h,
    pad_w,
    height: gl.constexpr,
    width: gl.constexpr,
    dilation: gl.constexpr,
    layout: gl.constexpr,
):
    """NHWC through im2col TMA, with a producer warp and a consumer warpgroup."""
    left, right, full, empty = tile_of(x), tile_of(w), new_barrier(), new_barrier()
    pixel = gl.program_id(0) * y.block_type.shape[0]
    image, top, side = (
        pixel // (rows * columns),
        pixel // columns % rows * stride_h - pad_h,
        pixel % columns * stride_w - pad_w,
    )
    gl.warp_specialize(
        [
            (multiply_taps, (y, left, right, full, empty, height * width, layout)),
            (
                load_taps,
                (
                    x,
                    w,
                    left,
                    right,
                    full,
                    empty,
                    image,
                    top,
                    side,
                    height,
                    width,
                    dilation,
                ),
            ),
        ],
        [1],
        [40],
    )


@gluon.jit
def store_tile(y, values, layout: gl.constexpr):
    rows = gl.arange(0, values.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, values.shape[1], gl.SliceLayout(0, layout))[None, :]
    gl.store(y + rows * values.shape[1] + columns, values)


@gluon.jit
def copy_strip(x, y, start: gl.constexpr, shifts: gl.constexpr, layout: gl.constexpr):
    """One im2col load of any rank."""
    tile, barrier = tile_of(x), new_barrier()
    mbarrier.expect(barrier, x.nbytes_per_cta)
    tma.async_load_im2col(x, start, shifts, barrier, tile)
    mbarrier.wait(barrier, 0)
    store_tile(y, tile.load(layout), layout)


@gluon.jit
def copy_behind_mbarrier(x, y, layout: gl.constexpr, other: gl.constexpr, shared: gl.constexpr):
    """64 x 64 floats, of which only the mbarrier says that they have landed."""
    rows = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    tile, barrier = (
        gl.allocate_shared_memory(gl.float32, [64, 64], shared),
        mbarrier.allocate_mbarrier(),
    )
    mbarrier.init(barrier, count=128)
    async_copy.async_load(tile, x + rows * 64 + columns, mask=rows < 50)
    async_copy.mbarrier_arrive(barrier, increment_count=False)
    mbarrier.wait(barrier, 0)
    store_tile(y, tile.load(other), other)


@gluon.jit
def exchange_in_cluster(x, y, by_rows: gl.constexpr, by_columns: gl.constexpr):
    """Two blocks load half of the rows each, and store half of the columns. Block 0 then signals both."""
    barrier = new_barrier()
    rows = gl.arange(0, 64, gl.SliceLayout(1, by_rows))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, by_rows))[None, :]
    store_tile(y, gl.convert_layout(gl.load(x + rows * 64 + columns), by_columns), by_columns)
    mbarrier.arrive(barrier, from_cta=0)
    mbarrier.wait(barrier, 0)
