#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

TEST(Pool, EqualsTheReferenceOnRandomPools) {
  Dice dice;
  for (int i = 0; i < Dice::cases(36); ++i) {
    const DType dtype = std::array{f16, bf16, f32}[i % 3];
    Operation operation = random_pool(dice, dice.pick({1, 3, 8, 20, 64}), dtype, i % 2 == 0 ? nchw : nhwc);
    if (dice.chance(0.2)) operation.y_layout = dice.pick({nchw, nhwc});
    const PlanOptions options{.alignment = dice.pick({16, 16, element_bytes(dtype)})};
    const std::vector<std::string> names = candidates_of("pool", operation, options);
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    ASSERT_TRUE(is_exact(operation, name, options));
    ASSERT_TRUE(contains_non_finites(operation, name, options));
  }
}

TEST(Pool, EveryTeamSizeReducesALargeWindow) {
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operation =
        pool_operation({2, 24, 25, 23}, {.kind = PoolKind::average, .output_size = 1}, f16, layout);
    const std::vector<std::string> names = candidates_of("pool", operation);
    EXPECT_GE(names.size(), 5);
    for (const std::string& name : names) ASSERT_TRUE(is_exact(operation, name));
  }
}

}  // namespace
}  // namespace convolt::test
