#include <algorithm>
#include <set>

#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

class IgemmModes : public testing::TestWithParam<std::tuple<DType, Layout>> {};

TEST_P(IgemmModes, EqualsTheReferenceOnRandomConvolutions) {
  const auto [dtype, layout] = GetParam();
  Dice dice;
  dice.each(static_cast<int>(dtype) * 2 + static_cast<int>(layout), 0, 1);
  for (int i = 0; i < Dice::cases(6); ++i) {
    const ConvDraw draw{dice.pick({1, 1, 2, 5}), dice.pick({1, 3, 6, 8, 20, 32}),
                        dice.pick({1, 7, 12, 24, 40, 72}), i % 3 == 2};
    Operation operation = random_conv(dice, draw, dtype, layout);
    if (dice.chance(0.2)) operation.y_layout = layout == nchw ? nhwc : nchw;
    const PlanOptions options{.alignment = dice.pick({16, 16, 16, element_bytes(dtype)})};
    const std::vector<std::string> names = candidates_of("igemm", operation, options);
    const std::string& name = names[dice.between(0, std::ssize(names) - 1)];
    ASSERT_TRUE(is_exact(operation, name, options));
    ASSERT_TRUE(contains_non_finites(operation, name, options));
  }
}

TEST_P(IgemmModes, ReadsPointwiseLayersAtEachVectorWidth) {
  const auto [dtype, layout] = GetParam();
  for (const std::int64_t pixels : {72, 50}) {
    const Operation operation =
        conv_operation({3, pixels - 2, pixels}, {40, pixels - 2, 1}, {}, dtype, layout);
    EXPECT_TRUE(is_exact(operation, candidates_of("igemm", operation).front()));
  }
}

INSTANTIATE_TEST_SUITE_P(, IgemmModes,
                         testing::Combine(testing::Values(f16, bf16, f32), testing::Values(nchw, nhwc)),
                         [](const auto& info) {
                           return std::string(to_string(std::get<0>(info.param))) + "_" +
                                  std::string(to_string(std::get<1>(info.param)));
                         });

TEST(Igemm, EveryTilingIsExact) {
  std::set<std::string> seen;
  const Operation operations[] = {
      conv_operation({2, 16, 12, 13}, {136, 16, 3, 3}, {.padding = 1}, f16, nhwc),
      conv_operation({2, 16, 12, 13}, {12, 16, 3, 3}, {.padding = 1}, f16, nchw),
      conv_operation({2, 16, 12, 13}, {5, 16, 3, 3}, {.padding = 1}, f32, nhwc),
  };
  for (const Operation& operation : operations) {
    const Problem problem(region_of(operation));
    for (const Candidate& each : every_candidate(problem, device_facts(), "igemm")) {
      if (each.work->splits == 1 && seen.insert(each.variant).second) {
        ASSERT_TRUE(is_exact(operation, each.name()));
      }
    }
  }
  EXPECT_GE(seen.size(), 20);
}

TEST(Igemm, SplitsKForASmallOutput) {
  const Operation operation = conv_operation({1, 256, 5, 5}, {40, 256, 3, 3}, {.padding = 1}, f16, nhwc);
  for (const int splits : {2, 3, 4, 6, 8, 12})
    EXPECT_TRUE(is_exact(operation, "igemm 32x32x64 warps 4 stages 4 split-k " + std::to_string(splits)));
}

TEST(Igemm, SkipsTapsThatFallWhollyInPadding) {
  const auto multiply_adds = [](std::int64_t dilation) {
    const Operation operation = conv_operation({1, 32, 32, 32}, {32, 32, 3, 3},
                                               {.padding = dilation, .dilation = dilation}, f16, nhwc);
    const std::string name = "igemm 64x32x32 warps 4 stages 4 split-k 1";
    EXPECT_TRUE(is_exact(operation, name));
    return is_simulated() ? count_run(program_of(operation, name)).mma_multiply_adds : 0;
  };
  EXPECT_EQ(multiply_adds(16) * 3, multiply_adds(1) * 2);
}

TEST(Igemm, TransposedConvolutionMultipliesNoInsertedZero) {
  const Operation operation = conv_operation({1, 32, 8, 8}, {32, 32, 4, 4},
                                             {.stride = 2, .padding = 1, .transposed = true}, f16, nhwc);
  const std::string name = "igemm 64x32x32 warps 4 stages 4 split-k 1";
  ASSERT_TRUE(is_exact(operation, name));
  SKIP_ON_HARDWARE();
  EXPECT_EQ(count_run(program_of(operation, name)).mma_multiply_adds, 8 * 8 * 32 * 32 * 4 * 4);
}

TEST(Igemm, HasNoBankConflicts) {
  SKIP_ON_HARDWARE();
  for (const DType dtype : {f16, f32}) {
    for (const auto& [layout, kernel] : {std::pair{nhwc, 3}, {nchw, 3}, {nchw, 1}}) {
      const Operation operation =
          conv_operation({1, 64, 16, 16}, {64, 64, kernel, kernel}, {.padding = kernel / 2}, dtype, layout);
      const Problem problem(region_of(operation));
      const Candidates all = every_candidate(problem, device_facts(), "igemm");
      const auto whole = std::ranges::find_if(all, [](const Candidate& each) {
        return each.variant.starts_with("64x32x") && each.work->splits == 1;
      });
      ASSERT_NE(whole, all.end());
      const std::string name = whole->name();
      const sim::Counters counters = count_run(program_of(operation, name));
      EXPECT_GT(counters.shared_wavefronts, 0);
      EXPECT_EQ(counters.conflict_wavefronts, 0) << to_string(operation);
      EXPECT_EQ(counters.partial_store_sectors, 0) << to_string(operation);
    }
  }
}

}  // namespace
}  // namespace convolt::test
