#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

TEST(Grouped, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(30); ++i) {
    const DType dtype = std::array{f16, bf16, f32}[i % 3];
    const Layout layout = i % 2 == 0 ? nchw : nhwc;
    const std::int64_t width = dice.pick({2, 3, 4, 4, 8, 12, 13, 16, 24, 56, 72});
    const ConvDraw draw{width > 24 ? dice.pick({1, 2}) : dice.pick({1, 2, 5, 8}), width,
                        dice.chance(0.6) ? width : dice.pick({1, 3, 8, 20}), i % 5 == 4};
    Operation operation = random_conv(dice, draw, dtype, layout);
    if (dice.chance(0.2)) operation.y_layout = layout == nchw ? nhwc : nchw;
    const PlanOptions options{.alignment = dice.pick({16, 16, 16, element_bytes(dtype)})};
    const std::vector<std::string> names = candidates_of("grouped", operation, options);
    if (names.empty()) continue;
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    EXPECT_TRUE(is_exact(operation, name, options));
    EXPECT_TRUE(contains_non_finites(operation, name, options));
  }
}

}  // namespace
}  // namespace convolt::test
