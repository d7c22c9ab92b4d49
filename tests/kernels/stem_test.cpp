#include "host/reference/evaluate.hpp"
#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

Operation stem(const Shape& x, std::int64_t filters, std::int64_t kernel, std::int64_t stride, DType dtype,
               Layout layout) {
  Shape w(x.size(), kernel);
  w[0] = filters;
  w[1] = x[1];
  return conv_operation(x, w, {.stride = stride, .padding = kernel == stride ? 0 : kernel / 2}, dtype,
                        layout);
}

TEST(Stem, EqualsTheReferenceOnRandomConvolutions) {
  Dice dice;
  for (int i = 0; i < Dice::cases(18); ++i) {
    const ConvDraw draw{.channels = dice.between(1, 4),
                        .filters = dice.pick({1, 3, 12, 20, 32, 64, 96, 130})};
    const Operation operation =
        random_conv(dice, draw, std::array{f16, bf16, f32}[i % 3], i % 2 == 0 ? nchw : nhwc);
    ASSERT_TRUE(random_candidate_is_right(dice, "stem", operation));
  }
}

// A padding of 3 starts each window in the middle of a word.
TEST(Stem, PersistentBlocksReadPairs) {
  for (const Layout layout : {nchw, nhwc}) {
    Operation operation = stem({3, 3, 54, 64}, 64, 7, 2, f16, layout);
    operation.y_layout = nhwc;
    EXPECT_TRUE(named_candidate_is_right("stem", "pairs persistent", operation, on_part_of_device(1000)));
  }
}

TEST(Stem, WarpgroupsEqualTheReference) {
  if (device_facts().arch != 90) GTEST_SKIP() << "wgmma needs sm_90";
  Dice dice;
  for (int i = 0; i < Dice::cases(4); ++i) {
    const bool persistent = i % 4 == 1 || i % 4 == 2;
    const Shape x{2, dice.between(3, 4), dice.between(36, 44), dice.between(33, 48)};
    Operation operation =
        stem(x, dice.pick({12, 40, 96}), dice.pick({5, 7}), 2,
             i % 2 == 0 ? dice.pick({f32, f32, tf32}) : dice.pick({f16, bf16}), i % 4 < 2 ? nchw : nhwc);
    operation.y_layout = dice.pick({nchw, nhwc});
    const std::string name =
        std::string(i % 2 == 0 ? "wgmma" : "wgmma pairs") + (persistent ? " persistent" : "");
    ASSERT_TRUE(named_candidate_is_right("stem", name, operation, on_part_of_device(persistent ? 1000 : 1)));
  }
}

// Terms of one sign show whether the tensor cores' chains are short enough.
TEST(Stem, WarpgroupsAreAccurateOnFloats) {
  if (device_facts().arch != 90) GTEST_SKIP() << "wgmma needs sm_90";
  const Operation operation = stem({1, 4, 16, 16}, 32, 9, 2, f32, nchw);
  HostTensor x = seeded_tensor(operation.x, 1);
  HostTensor w = seeded_tensor(operation.w, 2);
  for (HostTensor* tensor : {&x, &w}) {
    for (float& value : tensor->values) value = std::abs(value);
  }
  EXPECT_TRUE(is_accurate(operation, candidate_with("stem", "wgmma", operation), x, w));
}

TEST(Stem, FusesEpiloguesAndPools) {
  EXPECT_TRUE(runs_fused_with_residual("Conv2d(4, 4, 3, padding=1)", {2, 4, 9, 12}, {.family = "stem"}));
  EXPECT_TRUE(runs_fused("Conv2d(1, 32, 3)\nReLU()\nMaxPool2d(2)", {2, 1, 14, 18},
                         {.dtype = f16, .output_layout = nhwc, .family = "stem"}));
  EXPECT_TRUE(
      runs_fused("Conv1d(1, 20, 3, padding=1)\nReLU()\nAvgPool1d(2)", {2, 1, 200}, {.family = "stem"}));
}

// docs/kernels/stem.md explains the conflicts.
TEST(Stem, MovesLittleOnSuiteLayers) {
  SKIP_ON_HARDWARE();
  const std::tuple<Operation, std::string, Traffic> cases[] = {
      {stem({2, 1, 4096}, 64, 3, 1, f32, nchw), "stem 1x1x1x1024 tile 32x32 warps 8", {1.1, 0, 0.05}},
      {stem({1, 3, 224, 224}, 64, 7, 2, f16, nchw),
       "stem 1x1x16x112 tile 64x64 warps 4 pairs",
       {1.5, 0, 0.05}},
      {stem({1, 3, 224, 224}, 64, 3, 1, f16, nhwc),
       "stem 1x1x4x224 tile 32x64 warps 4 persistent",
       {1.1, 0, 0.05}},
      {stem({1, 3, 224, 224}, 64, 7, 2, f16, nhwc),
       "stem 1x1x16x16 tile 64x64 warps 4 pairs persistent",
       {1.5, 0, 0.12}},
      {stem({1, 3, 224, 224}, 96, 4, 4, f16, nchw), "stem 1x1x8x56 tile 32x32 warps 7 pairs", {1.3, 0, 0.35}},
  };
  for (const auto& [operation, name, most] : cases) EXPECT_TRUE(moves_at_most(operation, name, 32, most));
}

TEST(Patchify, EqualsTheReference) {
  Dice dice;
  for (int i = 0; i < Dice::cases(4); ++i) {
    const std::int64_t kernel = dice.pick({8, 9, 14, 16});
    Shape x{dice.between(1, 3), dice.between(1, 4), kernel * dice.between(2, 4) + dice.between(0, 1),
            kernel * dice.between(2, 5)};
    if (dice.chance(0.3)) x.erase(x.begin() + 2);
    const Operation operation =
        stem(x, dice.pick({20, 72}), kernel, kernel, i % 4 < 2 ? f16 : f32, i % 2 == 0 ? nchw : nhwc);
    ASSERT_TRUE(random_candidate_is_right(dice, "patchify", operation));
  }
}

TEST(Patchify, CopiesAVisionTransformersPatchesInWholeChunks) {
  SKIP_ON_HARDWARE();
  for (const Layout layout : {nchw, nhwc}) {
    const Operation operation = stem({1, 3, 128, 128}, 64, 16, 16, f16, layout);
    EXPECT_TRUE(moves_at_most(operation, "patchify 64x64x64 warps 4 stages 4 split-k 1", 1, {1.01, 0, 0}));
  }
}

}  // namespace
}  // namespace convolt::test
