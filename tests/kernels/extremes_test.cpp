// Sizes and addresses at which other libraries' kernels have broken.
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

TEST(Extremes, EachAxisAroundTheLimitOfAGridsMinorAxes) {
  for (const std::int64_t n : {65535, 65536, 70000}) {
    const Layout layout = n == 65536 ? nhwc : nchw;
    for (const Operation& operation : {
             conv_operation({n, 2, 3}, {3, 2, 2}, {}, f16, layout),
             conv_operation({1, n, 2}, {2, n, 1}, {}, f32, layout),
             conv_operation({1, 2, 2}, {n, 2, 1}, {}, f16, layout),
             conv_operation({1, n, 3}, {n, 1, 2}, {.groups = n}, f16, layout),
             conv_operation({1, 2, n, 2}, {3, 2, 3, 1}, {.padding = {1, 0}}, f16, layout),
             pool_operation({n, 2, 2}, {.kernel = 2}, f16, layout),
             pool_operation({1, n, 2}, {.kernel = 2}, f16, layout),
             pool_operation({1, 2, n}, {.kind = PoolKind::average, .output_size = 1}, f32, layout),
         }) {
      EXPECT_TRUE(is_exact(operation));
    }
  }
}

TEST(Extremes, PointersOffByOneElement) {
  int nth = 0;
  for (const std::int64_t channels : {1, 3, 7, 9, 45}) {
    for (const Layout layout : {nchw, nhwc}) {
      const DType dtype = ++nth % 3 == 0 ? f32 : f16;
      const PlanOptions options{.alignment = element_bytes(dtype)};
      EXPECT_TRUE(is_exact(
          conv_operation({2, channels, 8, 8}, {channels, channels, 3, 3}, {.padding = 1}, dtype, layout), {},
          options));
      EXPECT_TRUE(is_exact(
          conv_operation({2, channels, 8, 8}, {channels, 1, 3, 3}, {.groups = channels}, dtype, layout), {},
          options));
      EXPECT_TRUE(is_exact(pool_operation({2, channels, 8, 8}, {.kernel = 2}, dtype, layout), {}, options));
    }
  }
}

// The output is one element, but each phase would take a block, and their count wraps to zero in 32 bits.
TEST(Extremes, TooManyPhasesAreRefused) {
  const Graph graph = trace(parse_layers("ConvTranspose2d(1, 1, 1, stride=65536)"), {{1, 1, 1, 1}}).graph;
  EXPECT_TRUE(throws([&] { make_program(graph, on_device()); }, {"strides is 4294967296", "2^30"}));
}

}  // namespace
}  // namespace convolt::test
