#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

TEST(Sliced, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(12); ++i) {
    const ConvDraw draw{dice.pick({1, 1, 3}), dice.pick({8, 13, 24, 64, 100}), dice.pick({3, 8, 20, 48}),
                        i % 5 == 4};
    Operation operation;
    do {
      operation = random_conv(dice, draw, std::array{f16, bf16, f32}[i % 3], i % 2 == 0 ? nchw : nhwc);
    } while (candidates_of("sliced", operation).empty());
    ASSERT_TRUE(random_candidate_is_right(dice, "sliced", operation));
  }
}

TEST(Sliced, SlicesTapsAndChannels) {
  const auto strided = [](DType dtype, Layout layout) {
    return conv_operation({1, 32, 9, 12}, {16, 32, 3, 3}, {.stride = 2, .padding = 1}, dtype, layout);
  };
  EXPECT_TRUE(named_candidate_is_right("sliced", "slices 9x2", strided(f16, nchw)));
  EXPECT_TRUE(named_candidate_is_right("sliced", "slices 3x4", strided(f32, nhwc)));
}

TEST(Sliced, GivesEachPhaseItsOwnBlocks) {
  const ConvOptions doubling{.stride = 2, .padding = 1, .transposed = true};
  EXPECT_TRUE(named_candidate_is_right("sliced", "slices 2x2",
                                       conv_operation({2, 32, 5, 6}, {32, 3, 4, 4}, doubling, f16, nchw)));
}

TEST(Sliced, LoadsOnlyThePixelsThatAPointwiseLayerReads) {
  for (const std::int64_t stride : {1, 2}) {
    EXPECT_TRUE(named_candidate_is_right(
        "sliced", "slices 1x4",
        conv_operation({2, 64, 6, 10}, {24, 64, 1, 1}, {.stride = stride}, f16, nchw)));
  }
}

TEST(Sliced, SharesMBetweenWarpsWhereKIsShort) {
  EXPECT_TRUE(named_candidate_is_right("sliced", "warps 2x2",
                                       conv_operation({1, 24, 30, 30}, {48, 24, 1, 1}, {}, f16, nhwc)));
}

TEST(Sliced, FusesEpilogues) {
  EXPECT_TRUE(runs_fused_with_residual("Conv2d(24, 24, 3, padding=1)", {2, 24, 9, 12},
                                       {.dtype = f16, .layout = nhwc, .family = "sliced"}));
}

}  // namespace
}  // namespace convolt::test
