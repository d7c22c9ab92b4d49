#include "host/runtime/compiler.hpp"
#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

Operation linear(std::int64_t batch, std::int64_t depth, std::int64_t filters, DType dtype) {
  return {op::Conv{}, {batch, depth}, {filters, depth}, {batch, filters}, dtype};
}

TEST(Linear, EqualsTheReferenceOnRandomProducts) {
  Dice dice;
  for (int i = 0; i < Dice::cases(12); ++i) {
    const DType dtype = std::array{f16, bf16, f32}[i % 3];
    const std::int64_t batch = dice.pick({1, 3, 8, 9, 40});
    const std::int64_t depth = dice.pick({8, 72, 130, 515, 2048});
    const std::int64_t filters = dice.pick({1, 10, 33, 200});
    const Operation kinds[] = {
        linear(batch, depth, filters, dtype),
        conv_operation({batch, depth, 3}, {filters, depth, 1}, {}, dtype, nhwc),
        conv_operation({batch, depth / 4, 2, 4}, {filters, depth / 4, 2, 4}, {}, dtype, nchw),
        conv_operation({batch, depth / 4, 3, 3}, {filters, depth / 4, 3, 3}, {}, dtype, nhwc),
    };
    ASSERT_TRUE(random_candidate_is_right(dice, "linear", kinds[i % 4]));
  }
}

TEST(Linear, SplitsALongKBetweenBlocks) {
  EXPECT_TRUE(named_candidate_is_right("linear", "split-k 16", linear(2, 50000, 20, f32)));
}

TEST(Linear, FusesEpilogues) {
  EXPECT_TRUE(runs_fused_with_residual("Linear(40, 40)", {5, 40}, {.dtype = f16, .family = "linear"}));
}

TEST(Linear, ReadsEachWeightOfAClassifierOnce) {
  SKIP_ON_HARDWARE();
  const sim::Counters counters =
      count_run(program_of(linear(1, 2048, 1000, f16), "linear 8x16 warps 8 prefetch 8 split-k 1"));
  EXPECT_LT(counters.load_sectors * sector_bytes, 1.15 * 2048 * 1000 * element_bytes(f16));
  EXPECT_EQ(counters.conflict_wavefronts, 0);
}

TEST(Linear, CompilesWithWideIndices) {
  const Operation operation = linear(32, std::int64_t{1} << 26, 8, f16);
  const Kernel kernel = make_program(operation, {.family = "linear"}).launches.at(0).call.kernel;
  ASSERT_EQ(kernel.name, "linear");
  EXPECT_NE(kernel.config.find(".wide = true"), std::string::npos);
  EXPECT_EQ(compile({&kernel, 1}, 90)[0].spill_bytes(), 0);
}

}  // namespace
}  // namespace convolt::test
