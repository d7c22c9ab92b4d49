#include <algorithm>
#include <set>

#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

class Wgmma : public testing::Test {
  void SetUp() override {
    if (device_facts().arch != 90) GTEST_SKIP() << "the wgmma family needs sm_90";
  }
};

/// Planned for a few multiprocessors, a small layer gives each block several tiles.
PlanOptions on_few_multiprocessors(int count) {
  PlanOptions options = on_device();
  options.device->multiprocessors = count;
  return options;
}

class WgmmaModes : public Wgmma, public testing::WithParamInterface<std::tuple<DType, Layout>> {};

TEST_P(WgmmaModes, EqualsTheReferenceOnRandomConvolutions) {
  const auto [dtype, layout] = GetParam();
  Dice dice;
  dice.each(static_cast<int>(dtype) * 2 + static_cast<int>(layout), 0, 1);
  for (int i = 0; i < Dice::cases(3); ++i) {
    const ConvDraw draw{1, dice.pick({8, 21, 32, 40, 72}), dice.pick({3, 12, 24, 40, 72, 128}), i % 3 == 2};
    Operation operation = random_conv(dice, draw, dtype, layout);
    if (dice.chance(0.2)) operation.y_layout = layout == nchw ? nhwc : nchw;
    PlanOptions options = on_few_multiprocessors(dice.pick({2, 4, 132}));
    options.alignment = dice.pick({16, 16, 16, 16, element_bytes(dtype)});
    const std::vector<std::string> names = candidates_of("wgmma", operation, options);
    ASSERT_FALSE(names.empty()) << to_string(operation);
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    ASSERT_TRUE(is_exact(operation, name, options));
    ASSERT_TRUE(contains_non_finites(operation, name, options));
  }
}

INSTANTIATE_TEST_SUITE_P(Wgmma, WgmmaModes,
                         testing::Combine(testing::Values(f16, bf16, tf32, f32), testing::Values(nchw, nhwc)),
                         [](const auto& info) {
                           return std::string(to_string(std::get<0>(info.param))) + "_" +
                                  std::string(to_string(std::get<1>(info.param)));
                         });

}  // namespace
}  // namespace convolt::test
