#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

Operation grouped_3x3(const Shape& x, std::int64_t width, std::int64_t stride, DType dtype, Layout layout) {
  return conv_operation(x, {x[1], width, 3, 3}, {.stride = stride, .padding = 1, .groups = x[1] / width},
                        dtype, layout);
}

TEST(Grouped, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(24); ++i) {
    const std::int64_t width = dice.pick({2, 3, 4, 4, 8, 12, 13, 16, 24, 56, 72});
    const ConvDraw draw{width > 24 ? dice.pick({1, 2}) : dice.pick({1, 2, 5, 8}), width,
                        dice.chance(0.6) ? width : dice.pick({1, 3, 8, 20}), i % 5 == 4};
    Operation operation;
    do {
      operation = random_conv(dice, draw, std::array{f16, bf16, f32}[i % 3], i % 2 == 0 ? nchw : nhwc);
    } while (candidates_of("grouped", operation).empty());
    ASSERT_TRUE(random_candidate_is_right(dice, "grouped", operation));
  }
}

TEST(Grouped, PersistentBlocksTakeSeveralTiles) {
  for (const Layout layout : {nchw, nhwc}) {
    EXPECT_TRUE(named_candidate_is_right(
        "grouped", "persistent", grouped_3x3({5, 56, 22, 28}, 56, 2, f16, layout), on_part_of_device(64)));
  }
}

TEST(Grouped, StacksSevenLinesOfSeveralSamples) {
  EXPECT_TRUE(named_candidate_is_right("grouped", "x1x7x7 stack 7",
                                       grouped_3x3({5, 64, 7, 7}, 32, 1, f16, nchw), on_part_of_device(64)));
}

TEST(Grouped, InterleavesTilesUnderADilation) {
  const auto dilated = [](DType dtype, Layout layout) {
    return conv_operation({2, 16, 23, 12}, {16, 16, 3, 3}, {.padding = 3, .dilation = 3}, dtype, layout);
  };
  EXPECT_TRUE(named_candidate_is_right("grouped", "stack 4", dilated(f16, nchw)));
  EXPECT_TRUE(named_candidate_is_right("grouped", "stack 2", dilated(f32, nhwc)));
}

TEST(Grouped, FusesEpiloguesAndPools) {
  EXPECT_TRUE(runs_fused_with_residual("Conv2d(24, 24, 3, padding=1, groups=6)", {2, 24, 9, 12},
                                       {.dtype = f16, .layout = nhwc, .family = "grouped"}));
  EXPECT_TRUE(runs_fused("Conv2d(16, 24, 3)\nReLU()\nMaxPool2d(2)", {2, 16, 14, 18}, {.family = "grouped"}));
  EXPECT_TRUE(runs_fused("ConvTranspose2d(16, 3, 4, 2, 1)\nReLU()", {2, 16, 6, 8},
                         {.dtype = f16, .layout = nhwc, .output_layout = nchw, .family = "grouped"}));
}

// docs/kernels/grouped.md explains each bound that is looser than the first.
TEST(Grouped, MovesLittleOnSuiteLayers) {
  SKIP_ON_HARDWARE();
  const ConvOptions doubling{.stride = 2, .padding = 1, .transposed = true};
  const std::tuple<Operation, std::string, Traffic> cases[] = {
      {grouped_3x3({1, 128, 56, 56}, 4, 1, f16, nhwc),
       "grouped 1x1x7x16 stack 7 bundles 8x8x8 warps 4 persistent",
       {1.5, 0, 0.05}},
      {grouped_3x3({1, 128, 56, 56}, 4, 1, f32, nchw),
       "grouped 1x1x4x56 stack 4 bundles 2x8x8 warps 4",
       {1.5, 0, 0.05}},
      {grouped_3x3({1, 256, 28, 28}, 8, 1, f16, nchw),
       "grouped 1x1x14x28 stack 7 bundles 2x8x8 warps 4",
       {1.5, 0.2, 0.05}},
      {grouped_3x3({1, 224, 56, 56}, 56, 1, f16, nchw),
       "grouped 1x1x4x56 stack 4 bundles 1x56x56 warps 4",
       {2.6, 0, 0.05}},
      {grouped_3x3({1, 448, 56, 56}, 56, 2, f16, nhwc),
       "grouped 1x1x4x28 stack 2 bundles 1x56x56 warps 4 persistent",
       {2.2, 0.3, 0.08}},
      {conv_operation({2, 64, 32, 32}, {64, 3, 4, 4}, doubling, f16, nchw),
       "grouped 1x1x8x32 stack 4 bundles 1x16x4 warps 4",
       {2.2, 0, 0.05}},
  };
  for (const auto& [operation, name, most] : cases) EXPECT_TRUE(moves_at_most(operation, name, 32, most));
}

}  // namespace
}  // namespace convolt::test
