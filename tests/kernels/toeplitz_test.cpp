#include "host/reference/evaluate.hpp"
#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

/// A depthwise convolution whose last axis has a wide filter and no dilation.
Operation random_wide_conv(Dice& dice, DType dtype, Layout layout) {
  const std::size_t rank = dice.pick({1, 2, 2, 3});
  const std::int64_t groups = dice.pick({1, 3, 8, 20});
  Shape kernel = dice.each(rank, 1, rank == 3 ? 3 : 9);
  kernel.back() = dice.between(5, rank == 1 ? 70 : dice.pick({7, 31}));
  ConvOptions options{.stride = dice.each(rank, 1, dice.pick({1, 1, 3})),
                      .padding = kernel,
                      .dilation = dice.each(rank, 1, dice.pick({1, 2})),
                      .groups = groups};
  options.dilation.values.back() = 1;
  Shape x{dice.between(1, 3), groups};
  for (std::size_t a = 0; a < rank; ++a) {
    const std::int64_t pad = options.padding.values[a] = dice.between(0, kernel[a] / 2 + 1);
    const std::int64_t slack = rank == 1 ? 900 : a + 1 == rank ? dice.pick({20, 70}) : rank == 2 ? 30 : 4;
    x.push_back(std::max<std::int64_t>(options.dilation.values[a] * (kernel[a] - 1) + 1 - 2 * pad, 1) +
                dice.between(0, slack));
  }
  if (dice.chance(0.5)) x.back() = round_up(x.back(), dice.pick({4, 8}));
  Shape w{groups * dice.pick({1, 1, 1, 2, 3}), 1};
  w.insert(w.end(), kernel.begin(), kernel.end());
  return conv_operation(x, w, options, dtype, layout);
}

TEST(Toeplitz, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(14); ++i) {
    Operation operation = random_wide_conv(dice, dice.pick({f16, bf16}), i % 2 == 0 ? nchw : nhwc);
    if (dice.chance(0.3)) skew_padding(dice, operation);
    ASSERT_TRUE(random_candidate_is_right(dice, "toeplitz", operation));
  }
}

TEST(Toeplitz, WholePlanesAndTeamsEqualTheReference) {
  Dice dice;
  const std::string kinds[] = {"planes", "planes team", "planes split-k", "bare split-k", "padded split-k"};
  for (int i = 0; i < Dice::cases(7); ++i) {
    const std::string& kind = kinds[i % 7 % 5];
    const DType dtype = i % 7 >= 5 ? f32 : dice.pick({f16, bf16});
    const std::int64_t groups = dice.between(1, 5);
    const Shape w{groups * dice.pick({1, 1, 2}), 1, dice.between(7, 19), dice.between(16, 21)};
    const Shape x{dice.between(2, 9), groups, dice.between(16, 24), dice.between(9, 20)};
    const ConvOptions options{.stride = {1, dice.pick({1, 1, 2})},
                              .padding = {dice.between(w[2] / 2, w[2] - 1), w[3] / 2},
                              .groups = groups};
    Operation operation = conv_operation(x, w, options, dtype, dtype == f32 ? nchw : dice.pick({nchw, nhwc}));
    operation.y_layout = dice.pick({nchw, nhwc});
    const int share = kind.ends_with("split-k") ? 1 : 1000;
    ASSERT_TRUE(named_candidate_is_right("toeplitz", kind, operation, on_part_of_device(share)));
  }
}

TEST(Toeplitz, FusesAnEpilogue) {
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operation =
        conv_operation({3, 24, 10, 12}, {24, 1, 7, 7}, {.padding = 3, .groups = 24}, f16, layout);
    EXPECT_TRUE(fuses_an_epilogue(operation, candidates_of("toeplitz", operation).front()));
  }
}

TEST(Toeplitz, IsAccurateOnTheLargestFilters) {
  const Operation operation =
      conv_operation({2, 4, 28, 28}, {4, 1, 31, 31}, {.padding = 15, .groups = 4}, f16, nchw);
  EXPECT_TRUE(is_accurate(operation, candidates_of("toeplitz", operation).front(),
                          seeded_tensor(operation.x, 1), seeded_tensor(operation.w, 2)));
}

}  // namespace
}  // namespace convolt::test
