// Sizes and addresses at which other libraries' kernels have broken.
#include <algorithm>
#include <cmath>

#include "host/families/family.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/shape/trace.hpp"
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
  int turn = 0;
  for (const std::int64_t channels : {1, 3, 7, 9, 45}) {
    for (const Layout layout : {nchw, nhwc}) {
      const DType dtype = ++turn % 3 == 0 ? f32 : f16;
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

/// Runs a graph whose tensors are too large to fill, and checks the last element of its output.
///
/// Only the last rows of the input are set, and on the simulator only the last blocks run. With a filter of
/// ones and an input of ones, the last output is `expected`. An index that wraps reads or writes elsewhere.
void expect_last_output(const Program& program, float expected) {
  Weights weights = seeded_weights(program.graph, 1);
  for (auto& [name, weight] : weights) std::ranges::fill(weight.values, 1.0F);
  const Engine engine = make_engine(program, weights);
  const Tensor x(program.inputs[0]);
  const Tensor y(program.outputs[0]);
  ASSERT_GT(std::max(element_count(x.shape), element_count(y.shape)), std::int64_t{1} << 31);

  // The last pixels of each channel: one stretch if channels-last, else one for each channel.
  const bool channels_last = x.strides[1] == 1;
  const std::int64_t length =
      std::min<std::int64_t>(4 * x.shape.back(), x.shape[2] * x.shape[3]) * (channels_last ? x.shape[1] : 1);
  const HostTensor ones{{length}, std::vector(length, 1.0F)};
  for (std::int64_t back = 0; back < (channels_last ? 1 : x.shape[1]); ++back) {
    upload(ones, {tensor_spec({length}, f16),
                  static_cast<char*>(x.data) + x.bytes() - 2 * (back * x.strides[1] + length)});
  }
  const TensorRef last{tensor_spec({1}, f16), static_cast<char*>(y.data) + y.bytes() - 2};
  upload({{1}, {NAN}}, last);

  Context context = engine.context();
  std::vector<std::int64_t> blocks;
  while (blocks.size() < 8) blocks.push_back(-1 - std::ssize(blocks));
  if (is_simulated()) SIM_PROBE(convolt_sim_select_blocks)(blocks.data(), blocks.size());
  context.run({x}, {y});
  if (is_simulated()) SIM_PROBE(convolt_sim_select_blocks)(nullptr, 0);
  EXPECT_EQ(download(last).values[0], expected);
}

TEST(Extremes, TensorsPastTwoToThe31Elements) {
  for (const Layout layout : {nchw, nhwc}) {
    const std::pair<Operation, float> cases[] = {
        {conv_operation({1, 32, 8400, 8400}, {8, 32, 3, 3}, {.stride = 3}, f16, layout), 32 * 9},
        {conv_operation({1, 2, 8402, 8402}, {32, 2, 3, 3}, {}, f16, layout), 2 * 9},
        {conv_operation({1, 32, 8400, 8400}, {32, 1, 3, 3}, {.padding = 1, .groups = 32}, f16, layout), 4},
        {conv_operation({1, 32, 8400, 8400}, {32, 1, 3, 9}, {.groups = 32}, f16, layout), 27},
        {conv_operation({1, 1, 48000, 48000}, {1, 1, 3, 3}, {}, f16, layout), 9},
        {pool_operation({1, 32, 8400, 8400}, {.kernel = 2}, f16, layout), 1},
    };
    for (const auto& [operation, expected] : cases) {
      for (const Family& family : families()) {
        const std::vector<std::string> names = candidates_of(family.name, operation);
        if (names.empty()) continue;
        SCOPED_TRACE(to_string(operation) + ", by " + names.front());
        const Program program = make_program(operation, on_device(), names.front());
        // Blocks that each loop over a share of the whole tensor would take the simulator hours.
        if (is_simulated() && program.launches[0].call.blocks < 10000) continue;
        expect_last_output(program, expected);
      }
    }
    for (const char* layers : {"ReLU()", "ReplicationPad2d(1)"}) {
      SCOPED_TRACE(layers);
      const Graph graph = trace(parse_layers(layers), {{1, 32, 8400, 8400}}).graph;
      expect_last_output(make_program(graph, on_device({.dtype = f16, .layout = layout})), 1);
    }
  }
}

}  // namespace
}  // namespace convolt::test
