#include <algorithm>
#include <set>

#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

/// One of the stencil's candidates, drawn so that each source is as likely as the other.
std::string draw_candidate(Dice& dice, const Operation& operation, const PlanOptions& options) {
  std::vector<std::string> names = candidates_of("stencil", operation, options);
  const bool in_place = dice.chance(0.4);
  const auto wanted = [&](const std::string& name) { return name.starts_with("stencil global") == in_place; };
  if (std::ranges::any_of(names, wanted)) std::erase_if(names, std::not_fn(wanted));
  return names.empty() ? "" : names[dice.between(0, std::ssize(names) - 1)];
}

void check_a_candidate(Dice& dice, Operation operation) {
  if (dice.chance(0.15)) operation.y_layout = dice.pick({nchw, nhwc});
  const PlanOptions options{.alignment = dice.pick({16, 16, 16, element_bytes(operation.dtype)})};
  const std::string name = draw_candidate(dice, operation, options);
  const bool is_adaptive = operation.pool() && operation.pool()->adaptive;
  if (name.empty() && is_adaptive) return;
  ASSERT_FALSE(name.empty()) << to_string(operation);
  ASSERT_TRUE(is_exact(operation, name, options));
  ASSERT_TRUE(contains_non_finites(operation, name, options));
}

TEST(Stencil, EqualsTheReferenceOnRandomDepthwiseConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(24) && !HasFatalFailure(); ++i) {
    const ConvDraw draw{.groups = dice.pick({1, 5, 12, 32, 72, 200}),
                        .filters = dice.pick({1, 1, 1, 2, 3, 16})};
    check_a_candidate(dice,
                      random_conv(dice, draw, std::array{f16, f32, bf16}[i % 3], i % 2 == 0 ? nchw : nhwc));
  }
}

TEST(Stencil, EqualsTheReferenceOnRandomPools) {
  Dice dice;
  for (int i = 0; i < Dice::cases(24) && !HasFatalFailure(); ++i) {
    check_a_candidate(dice, random_pool(dice, dice.pick({1, 5, 12, 32, 72, 200}),
                                        std::array{f16, f32, bf16}[i % 3], i % 2 == 0 ? nchw : nhwc));
  }
}

}  // namespace
}  // namespace convolt::test
