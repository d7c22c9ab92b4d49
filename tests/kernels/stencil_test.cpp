#include "host/reference/evaluate.hpp"
#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

Operation depthwise(const Shape& x, Shape kernel, ConvOptions options, DType dtype, Layout layout) {
  options.groups = x[1];
  kernel.insert(kernel.begin(), {x[1], 1});
  return conv_operation(x, kernel, options, dtype, layout);
}

TEST(Stencil, EqualsTheReferenceOnRandomDepthwiseConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(18); ++i) {
    const ConvDraw draw{.groups = dice.pick({1, 5, 12, 32, 72, 200}),
                        .filters = dice.pick({1, 1, 1, 2, 3, 16})};
    Operation operation =
        random_conv(dice, draw, std::array{f16, f32, bf16}[i % 3], i % 2 == 0 ? nchw : nhwc);
    if (dice.chance(0.3)) skew_padding(dice, operation);
    ASSERT_TRUE(random_candidate_is_right(dice, "stencil", operation));
  }
}

TEST(Stencil, EqualsTheReferenceOnRandomPools) {
  Dice dice;
  for (int i = 0; i < Dice::cases(18); ++i) {
    const Operation operation = random_pool(dice, dice.pick({1, 5, 12, 32, 72, 200}),
                                            std::array{f16, f32, bf16}[i % 3], i % 2 == 0 ? nchw : nhwc);
    if (operation.pool()->adaptive) continue;
    ASSERT_TRUE(random_candidate_is_right(dice, "stencil", operation));
  }
}

TEST(Stencil, ServesAnAdaptivePoolOnlyIfItsWindowsAreEqual) {
  const auto adaptive = [](std::int64_t size) {
    return pool_operation({2, 8, 12, 18}, {.kind = PoolKind::average, .output_size = size}, f16, nchw);
  };
  EXPECT_TRUE(named_candidate_is_right("stencil", "global", adaptive(3)));
  EXPECT_TRUE(candidates_of("stencil", adaptive(4)).empty());
}

TEST(Stencil, EachSourceFusesAnEpilogue) {
  const std::pair<std::string, Operation> cases[] = {
      {"global", depthwise({2, 24, 9, 10}, {3, 3}, {.padding = 1}, f16, nhwc)},
      {"global", depthwise({2, 5, 9, 48}, {3, 3}, {.stride = 2, .padding = 1}, f32, nchw)},
      {"span", depthwise({2, 21, 7, 7}, {3, 3}, {.padding = 1}, bf16, nchw)},
      {"span", pool_operation({2, 3, 90, 64}, {.kernel = 3, .stride = 2, .padding = 1}, f16, nchw)},
      {"halo", depthwise({2, 72, 9, 10}, {3, 3}, {.padding = 1}, f32, nhwc)},
  };
  for (const auto& [source, operation] : cases)
    EXPECT_TRUE(fuses_an_epilogue(operation, candidate_with("stencil", source, operation)));
}

TEST(Stencil, LoopsOverWindowsTooLargeToUnroll) {
  const Operation operations[] = {
      depthwise({1, 4, 6, 7, 9}, {7, 7, 7}, {.padding = 3}, f16, nhwc),
      depthwise({1, 3, 12, 12}, {19, 19}, {.padding = 9}, f32, nchw),
      depthwise({2, 3, 400}, {300}, {.stride = 2, .padding = 40}, f32, nchw),
      pool_operation({1, 8, 30, 33}, {.kernel = 17, .stride = 2, .padding = 8}, f16, nhwc),
  };
  for (const Operation& operation : operations) {
    for (const std::string source : {"global", operation.x_layout == nchw ? "span" : "halo"})
      EXPECT_TRUE(is_exact(operation, candidate_with("stencil", source, operation)));
  }
}

TEST(Stencil, ServesDilationsThatDwarfTheMap) {
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operation =
        depthwise({1, 256, 33, 33}, {3, 3}, {.padding = 12, .dilation = 12}, f16, layout);
    EXPECT_TRUE(named_candidate_is_right("stencil", layout == nchw ? "span" : "global", operation));
  }
}

TEST(Stencil, IsAccurateOnRealValues) {
  for (const DType dtype : {f32, tf32, f16}) {
    const Operation operation = depthwise({1, 6, 12, 12}, {5, 5}, {.padding = 2}, dtype, nchw);
    EXPECT_TRUE(is_accurate(operation, candidate_with("stencil", "span", operation),
                            seeded_tensor(operation.x, 1), seeded_tensor(operation.w, 2)));
  }
}

}  // namespace
}  // namespace convolt::test
