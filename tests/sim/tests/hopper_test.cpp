// mbarriers, TMA, wgmma and clusters, through the wrappers in cuda/ptx.
#include <numeric>

#include "tests/sim/tests/harness.hpp"
#include "tests/sim/tests/kernels/bugs.hpp"

namespace convolt::sim {
namespace {

class Hopper : public SimTest {
 protected:
  static constexpr u32 m = 256, n = 64, k = 320;

  /// Empty after a fault.
  std::vector<float> run(const char* name, Bug bug, u32 steps = k / 64) const {
    const Buffer left(halves(a)), right(halves(b));
    const Buffer<float> result(m * n);
    const CUfunction function = kernel("hopper.cuh", name);
    ok(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49184));
    ok(launch(function, {4, 256, 49184, 2}, tiled_map({left.address, 2, {k, m}, 128}, {64, 64}),
              tiled_map({right.address, 2, {k, n}, 128}, {64, 32}),
              tiled_map({result.address, 4, {n, m}}, {64, 64}), steps, bug));
    return cuCtxSynchronize() == CUDA_SUCCESS ? result.read() : std::vector<float>();
  }

  /// The bytes that one TMA load leaves in shared memory.
  static std::vector<u32> fetch(const CUtensorMap& map, int rank, std::array<int, 8> place, u32 words) {
    const Buffer<u32> result(words);
    ok(launch(kernel("hopper.cuh", "fetch"), {1, 1, 16384}, map, rank, place, result.address, 4 * words));
    return result.read();
  }

  static std::vector<u32> counting(size_t count) {
    std::vector<u32> values(count);
    std::iota(values.begin(), values.end(), 1);
    return values;
  }

  std::vector<float> a = small_integers(m * k, 1), b = small_integers(n * k, 2);
};

TEST_F(Hopper, PipelineIsRight) { EXPECT_EQ(run("gemm", Bug::none), product(a, b, k)); }

TEST_F(Hopper, AWaitThatNothingEndsFaults) {
  EXPECT_TRUE(run("gemm", Bug::expects_too_many_bytes).empty());
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(reported("deadlock"));
}

TEST_F(Hopper, SeededBugsAreReported) {
  const std::vector<std::pair<Bug, const char*>> cases = {
      {Bug::no_cluster_barrier_at_start, "may not have started"},
      {Bug::no_cluster_barrier_at_end, "exit"},
      {Bug::no_wait_for_empty_stage, "more than its 1 arrivals"},
      {Bug::frees_stage_before_wait, "race: it writes"},
      {Bug::expects_too_many_bytes, "lacks 0 of 1 arrivals and 16 bytes"},
      {Bug::expects_too_few_bytes, "in flight"},
      {Bug::wrong_parity, "in flight"},
      {Bug::tile_overlaps_mbarrier, "race: it writes offset 32704"},
      {Bug::misaligned_copy, "innermost coordinate"},
      {Bug::shifted_swizzled_rows, "inside the pattern"},
      {Bug::no_proxy_fence, "no fence.proxy.async"},
      {Bug::no_wait_for_bulk_store, "may still be reading"},
  };
  for (const auto& [bug, text] : cases) {
    EXPECT_TRUE(run("gemm", bug).empty()) << text;
    EXPECT_TRUE(reported(text)) << text;
  }
  for (const auto& [name, text] : {std::pair{"gemm_without_fence", "needs a wgmma.fence"},
                                   {"gemm_reading_early", "reads the sum"},
                                   {"gemm_too_greedy", "deadlock"}}) {
    EXPECT_TRUE(run(name, Bug::none, 1).empty()) << text;
    EXPECT_TRUE(reported(text)) << text;
  }
}

struct Layout {
  u32 swizzle, stride, leading;
};

/// Writes a [rows][32 bytes] matrix by the table in docs/simulator.md, element by element.
template <class T>
void lay_out(const std::vector<T>& values, Layout layout, bool is_mn_major, u8* tile) {
  const auto [width, stride, leading] = layout;
  constexpr u32 e = sizeof(T), depth = 32 / e;
  for (u32 i = 0; i < values.size(); ++i) {
    const u32 r = i / depth, k = i % depth;
    u32 at = r * 32 + k * e;
    if (stride && !is_mn_major)
      at = r / 8 * stride + (width ? r % 8 * width + k * e : r % 8 * 16 + k * e / 16 * leading + k * e % 16);
    if (is_mn_major && width) at = r * e / width * leading + r * e % width + k / 8 * stride + k % 8 * width;
    if (is_mn_major && !width) at = r * e / 16 * stride + r * e % 16 + k / 8 * leading + k % 8 * 16;
    if (width) at ^= (at >> 7 & (width / 16 - 1)) << 4;
    std::memcpy(tile + at, &values[i], e);
  }
}

template <class Encode>
void check_wgmma(const char* name, u32 columns, Encode encode, bool is_mn_major, Layout a_layout,
                 Layout b_layout) {
  const u32 depth = 32 / sizeof(encode({})[0]);
  const std::vector<float> a = small_integers(64 * depth, 3), b = small_integers(columns * depth, 4);
  std::vector<u8> image(16384, poison);
  lay_out(encode(a), a_layout, is_mn_major, image.data());
  lay_out(encode(b), b_layout, is_mn_major, image.data() + 8192);
  const Buffer tiles(image);
  const Buffer<float> result(64 * columns);
  ok(launch(kernel("hopper.cuh", name), {1, 128, 16392}, tiles.address, result.address, a_layout, b_layout));
  EXPECT_EQ(result.read(), product(a, b, depth)) << name << " with swizzle " << b_layout.swizzle;
}

TEST_F(Hopper, WgmmaReadsEveryLayout) {
  const auto floats = [](const std::vector<float>& values) { return values; };
  constexpr Layout in_registers = {0, 0, 0};
  for (const Layout layout :
       {Layout{0, 256, 128}, {0, 128, 1040}, {32, 256, 16}, {64, 512, 16}, {128, 1024, 16}}) {
    check_wgmma("f16_8", 8, halves, false, layout, layout);
    check_wgmma("tf32_40", 40, floats, false, layout, layout);
    check_wgmma("tf32_40", 40, floats, false, in_registers, layout);
  }
  check_wgmma("bf16_256", 256, bfloats, false, in_registers, {32, 256, 16});
  for (const Layout layout : {Layout{0, 256, 128}, {32, 256, 512}, {64, 512, 1024}, {128, 1024, 2048}}) {
    check_wgmma("f16_mn_major_128", 128, halves, true, layout, layout);
  }
}

TEST_F(Hopper, TiledLoadsFillAndStep) {
  const Buffer tensor(counting(8 * 5 * 3));
  EXPECT_EQ(fetch(tiled_map({tensor.address, 4, {6}}, {12}), 1, {-4, 0, 0, 0, 0, -1}, 12),
            (std::vector<u32>{0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 0, 0}));
  // Rows 1, 3 and the missing 5 of the last plane, then the missing plane.
  std::vector<u32> expected = {93, 94, 95, 96, 109, 110, 111, 112};
  expected.resize(24);
  EXPECT_EQ(
      fetch(tiled_map({tensor.address, 4, {8, 5, 3}, 0, {1, 2, 1}}, {4, 5, 2}), 3, {4, 1, 2, 0, 0, -1}, 24),
      expected);
  EXPECT_EQ(
      fetch(tiled_map({tensor.address, 4, {4, 2, 3, 2, 2}}, {4, 1, 1, 1, 2}), 5, {0, 1, 2, 1, 0, -1}, 8),
      (std::vector<u32>{45, 46, 47, 48, 93, 94, 95, 96}));
}

TEST_F(Hopper, Im2colWalksOutputPixelsIn3d) {
  // Kernel 2 and dilation 1 along (w, h, d) of sizes (5, 3, 2); padding before (1, 0, 1) and after (0, 1, 0).
  const Buffer tensor(counting(4 * 5 * 3 * 2 * 2));
  const CUtensorMap map =
      im2col_map({tensor.address, 4, {4, 5, 3, 2, 2}, 0, {1, 2, 1, 1, 1}}, {-1, 0, -1}, {-1, 0, -1}, 4, 40);
  std::vector<u32> expected;
  for (int pixel = 1; pixel <= 40; ++pixel) {
    const int w = pixel % 3 * 2 - 1, h = pixel / 3 % 3 + 1, d = pixel / 9 % 2, image = pixel / 18;
    for (int c = 1; c <= 4; ++c)
      expected.push_back(w < 0 || h > 2 || image > 1 ? 0 : c + 4 * (w + 5 * (h + 3 * (d + 2 * image))));
  }
  EXPECT_EQ(fetch(map, 5, {0, 1, 0, -1, 0, 0, 1, 1}, 160), expected);
  EXPECT_THROW(fetch(map, 5, {0, -2, 0, 0, 0, 0, 0, 0}, 160), std::runtime_error);
  EXPECT_TRUE(reported("outside the im2col bounding box"));
}

TEST_F(Hopper, TensorMapsHavePreconditions) {
  const Buffer<u32> tensor(1024);
  const std::vector<std::pair<std::function<void()>, const char*>> cases = {
      {[&] { tiled_map({tensor.address + 4, 4, {8, 8}}, {8, 8}); }, "address is not a multiple of 16"},
      {[&] { tiled_map({tensor.address, 4, {7, 8}}, {4, 8}); }, "stride 0 is 28 bytes"},
      {[&] { tiled_map({tensor.address, 4, {8, 8}}, {6, 8}); }, "rows have 24 bytes"},
      {[&] { tiled_map({tensor.address, 4, {8, 8}}, {8, 257}); }, "side 1 of the box is 257"},
      {[&] { tiled_map({tensor.address, 4, {8, 8}, 32}, {16, 8}); }, "more than the swizzle's 32"},
      {[&] { tiled_map({tensor.address, 4, {8, 8}, 0, {1, 9}}, {8, 8}); }, "element stride 1 is 9"},
      {[&] { im2col_map({tensor.address, 4, {4, 4, 4, 4}}, {-129, 0}, {0, 0}, 4, 8); }, "from -128 to 127"},
      {[&] { im2col_map({tensor.address, 4, {4, 4, 4, 4}}, {0, 0}, {0, -4}, 4, 8); },
       "empty along dimension 2"},
  };
  for (const auto& [encode, text] : cases) {
    EXPECT_THROW(encode(), std::runtime_error) << text;
    EXPECT_TRUE(reported(text));
  }
}

TEST_F(Hopper, BlocksOfAClusterShareMemory) {
  std::vector<u32> expected = counting(8 * 128);
  const Buffer data(expected);
  const CUfunction function = kernel("hopper.cuh", "pass_around");
  ok(launch(function, {8, 32, 2048, 8}, data.address, 8, Bug::none));
  std::rotate(expected.begin(), expected.end() - 3 * 128, expected.end());
  EXPECT_EQ(data.read(), expected);

  ok(launch(function, {8, 32, 2048, 8}, data.address, 8, Bug::no_barrier_after_wait));
  EXPECT_TRUE(reported("race"));
  EXPECT_EQ(launch(function, {6, 32, 2048, 4}, data.address, 4, Bug::none), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  EXPECT_EQ(launch(function, {16, 32, 2048, 16}, data.address, 16, Bug::none),
            CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

TEST_F(Hopper, WrappersRefuseOtherArchitectures) {
  EXPECT_THROW(compile("hopper.cuh", "sm_90"), std::runtime_error);
  EXPECT_THROW(compile("hopper.cuh", "sm_80"), std::runtime_error);
}

}  // namespace
}  // namespace convolt::sim
