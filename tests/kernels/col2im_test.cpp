#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

TEST(Col2im, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(6); ++i) {
    const std::int64_t channels = dice.pick({32, 96});
    const std::int64_t kernel = dice.between(2, 4);
    const ConvOptions options{
        .stride = dice.between(1, kernel), .padding = dice.between(0, 1), .transposed = true};
    const Operation operation = conv_operation({2, channels, dice.between(3, 9), dice.pick({4, 12, 68})},
                                               {channels, dice.between(1, 4), kernel, kernel}, options,
                                               std::array{f16, bf16, f32}[i % 3], i % 2 == 0 ? nchw : nhwc);
    const std::vector<std::string> names = candidates_of("col2im", operation);
    ASSERT_FALSE(names.empty());
    ASSERT_TRUE(named_candidate_is_right("col2im", names[dice.between(0, std::ssize(names) - 1)], operation));
  }
}

TEST(Col2im, FusesEpilogues) {
  EXPECT_TRUE(runs_fused("ConvTranspose2d(32, 3, 3, 2, 1, 1)\nReLU()", {2, 32, 6, 8},
                         {.dtype = f16, .layout = nhwc, .output_layout = nchw, .family = "col2im"}));
}

}  // namespace
}  // namespace convolt::test
