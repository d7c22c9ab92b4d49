// Tensors whose indices pass 2^31, for every family.
#include <algorithm>
#include <cmath>
#include <map>

#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

constexpr std::int64_t two_to_31 = std::int64_t{1} << 31;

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

  // The last pixels of each channel: one stretch if channels-last, else one for each channel.
  const bool channels_last = x.strides[1] == 1;
  const std::int64_t length =
      std::min<std::int64_t>(4 * x.shape.back(), x.shape[2] * x.shape[3]) * (channels_last ? x.shape[1] : 1);
  const HostTensor ones{{length}, std::vector(length, 1.0F)};
  for (std::int64_t back = 0; back < (channels_last ? 1 : x.shape[1]); ++back) {
    upload(ones, TensorRef{tensor_spec({length}, f16),
                           static_cast<char*>(x.data) + x.bytes() - 2 * (back * x.strides[1] + length)});
  }
  const TensorRef last{tensor_spec({1}, f16), static_cast<char*>(y.data) + y.bytes() - 2};
  upload({{1}, {NAN}}, last);

  run_blocks(engine, x, y, std::array<std::int64_t, 8>{-1, -2, -3, -4, -5, -6, -7, -8});
  EXPECT_EQ(download(last).values[0], expected);
}

/// A persistent block would loop over its share of the whole tensor, which takes the simulator hours. With
/// enough multiprocessors each has one tile, and the last block has the last.
Program with_short_blocks(const Operation& operation, std::string_view family) {
  PlanOptions options = on_device({.family = std::string(family)});
  Program program = make_program(operation, options);
  if (!is_simulated() || program.launches[0].call.blocks >= 10000) return program;
  options.device->multiprocessors = 1 << 26;
  return make_program(operation, options);
}

/// Runs a small layer whose three samples lie `apart` in both its input and its output. Gives its launch.
Launch expect_exact_when_spread(const Operation& operation, const std::string& name, std::int64_t apart) {
  View x_view = region_of(operation).x();
  View y_view = region_of(operation).y();
  x_view.strides[0] = y_view.strides[0] = apart;
  Dice dice;
  const HostTensor x = dice.integers(operation.x);
  const Weights weights{{"w", dice.integers(operation.w)}};
  const Program program = make_program(to_graph(operation), {&x_view, 1}, {&y_view, 1},
                                       on_device({.dtype = f16, .family = name}));

  const DeviceBuffer from(2 * x_view.span());
  const DeviceBuffer to(2 * y_view.span());
  const auto sample = [&](const DeviceBuffer& buffer, Shape shape, int n) {
    shape[0] = 1;
    return TensorRef{tensor_spec(shape, f16, operation.x_layout), buffer.data() + 2 * apart * n};
  };
  for (int n = 0; n < 3; ++n) {
    const TensorRef target = sample(from, operation.x, n);
    const auto first = x.values.begin() + n * element_count(target.shape);
    upload({target.shape, {first, first + element_count(target.shape)}}, target);
  }
  const Engine engine = make_engine(program, weights);
  Context context = engine.context();
  context.run({from.data()}, {to.data()});
  HostTensor y{operation.y};
  for (int n = 0; n < 3; ++n)
    std::ranges::copy(download(sample(to, operation.y, n)).values, std::back_inserter(y.values));
  EXPECT_TRUE(is_close(y, evaluate(to_graph(operation), {&x, 1}, weights, f16)[0], 0));
  return program.launches.at(0);
}

TEST(Huge, EveryFamilyIndexesAsFarAsItServes) {
  std::map<std::string_view, std::int64_t> reached;
  for (const Layout layout : {nchw, nhwc}) {
    const std::pair<Operation, float> cases[] = {
        {conv_operation({1, 32, 8400, 8400}, {8, 32, 3, 3}, {.stride = 3}, f16, layout), 32 * 9},
        {conv_operation({1, 32, 8100, 8100}, {8, 32, 3, 3}, {.stride = 3}, f16, layout), 32 * 9},
        {conv_operation({1, 2, 8402, 8402}, {32, 2, 3, 3}, {}, f16, layout), 2 * 9},
        {conv_operation({1, 2, 33600, 33600}, {8, 2, 2, 8}, {.stride = {2, 8}}, f16, layout), 2 * 16},
        {conv_operation({1, 32, 8400, 8400}, {32, 1, 3, 3}, {.padding = 1, .groups = 32}, f16, layout), 4},
        {conv_operation({1, 32, 8400, 8400}, {32, 1, 3, 9}, {.groups = 32}, f16, layout), 27},
        {conv_operation({1, 1, 48000, 48000}, {1, 1, 3, 3}, {}, f16, layout), 9},
        {pool_operation({1, 32, 8400, 8400}, {.kernel = 2}, f16, layout), 1},
    };
    for (const auto& [operation, expected] : cases) {
      for (const Family& family : families()) {
        if (candidates_of(family.name, operation).empty()) continue;
        const Program program = with_short_blocks(operation, family.name);
        SCOPED_TRACE(to_string(operation) + ", by " + program.launches[0].candidate);
        expect_last_output(program, expected);
        std::int64_t& most = reached[program.launches[0].family()];
        most = std::max({most, element_count(operation.x), element_count(operation.y)});
      }
    }
  }
  // With so few rows, only strides or a filter of gigabytes take an index that far.
  const std::pair<const char*, Operation> small[] = {
      {"linear", {op::Conv{}, {3, 64}, {24, 64}, {3, 24}, f16}},
      {"sliced", conv_operation({3, 16, 5, 6}, {8, 16, 3, 3}, {.padding = 1}, f16, nchw)},
      {"col2im", conv_operation({3, 32, 5, 8}, {32, 3, 4, 4}, {.stride = 2, .transposed = true}, f16, nchw)}};
  for (const auto& [family, operation] : small) {
    const Launch spread = expect_exact_when_spread(operation, family, two_to_31 / 2 + 8);
    reached[spread.family()] = std::min(spread.region.x().span(), spread.region.y().span());
  }

  for (const Family& family : families()) {
    if (family.name != "wgmma") {
      EXPECT_GT(reached[family.name], two_to_31) << family.name;
    } else if (device_facts().arch == 90) {
      // Its indices have 32 bits, and its offsets in bytes pass that.
      EXPECT_GT(reached[family.name], two_to_31 / 2);
      EXPECT_LT(reached[family.name], two_to_31);
    }
  }
}

TEST(Huge, TheGenericKernelsIndexPastTwoToThe31) {
  for (const Layout layout : {nchw, nhwc}) {
    for (const char* layers : {"ReLU()", "ReplicationPad2d(1)"}) {
      SCOPED_TRACE(layers);
      const Graph graph = trace(parse_layers(layers), {{1, 32, 8400, 8400}}).graph;
      expect_last_output(make_program(graph, on_device({.dtype = f16, .layout = layout})), 1);
    }
  }
}

}  // namespace
}  // namespace convolt::test
