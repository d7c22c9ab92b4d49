#include "host/graph/rules.hpp"

#include <gtest/gtest.h>

#include "host/graph/single_op.hpp"
#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;

Shape output_of(const Graph& graph) { return graph[graph.outputs[0].node].shape; }

/// The rule as the frameworks state it: round up, then drop a last window that starts past the input.
std::int64_t windows_rounding_up(const Axis& axis, std::int64_t length) {
  const Size span = length + axis.pad_begin + axis.pad_end - axis.extent();
  const std::int64_t count = ((span + axis.stride - 1) / axis.stride).number() + 1;
  return (count - 1) * axis.stride >= length + axis.pad_begin ? count - 1 : count;
}

TEST(Rules, CeilModeIsOneDivision) {
  for (int code = 0; code < 4 * 4 * 2 * 4 * 8 * 9; ++code) {
    int rest = code;
    const auto digit = [&](int base) { return std::exchange(rest, rest / base) % base; };
    const Axis axis{1 + digit(4), 1 + digit(4), 1 + digit(2), digit(4), digit(8)};
    const std::int64_t length = 1 + digit(9);
    Tracer tracer(f32, Tracer::Goal::summary);
    const emit::PoolSpec spec{
        .axes = {{axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end}}, .ceil_mode = true};
    const Size formula = emit::pool(tracer, tracer.input("x", {1, 1, letter("L")}), spec).shape[2];
    ASSERT_EQ(formula.substitute({{"L", length}}).number(), windows_rounding_up(axis, length))
        << "code " << code;
  }
}

std::vector<std::int64_t> sources(AxisMap::Border border, std::int64_t length) {
  std::vector<std::int64_t> found;
  found.reserve(9);
  for (int i = 0; i < 9; ++i) found.push_back(source_tap({.shift = -3, .border = border}, i, length).low);
  return found;
}

TEST(Resample, Borders) {
  using enum AxisMap::Border;
  EXPECT_EQ(sources(fill, 3), (Shape{-1, -1, -1, 0, 1, 2, -1, -1, -1}));
  EXPECT_EQ(sources(edge, 3), (Shape{0, 0, 0, 0, 1, 2, 2, 2, 2}));
  EXPECT_EQ(sources(reflect, 3), (Shape{1, 2, 1, 0, 1, 2, 1, 0, 1}));
  EXPECT_EQ(sources(wrap, 3), (Shape{0, 1, 2, 0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(sources(reflect, 1), Shape(9, 0));
}

TEST(Resample, BlendsOnlyBetweenTwoElements) {
  const AxisMap doubling{
      .scale = 2, .shift = -1, .divisor = 4, .linear = true, .border = AxisMap::Border::edge};
  const auto tap = [&](int index) {
    const Tap found = source_tap(doubling, index, 2);
    return std::tuple(found.low, found.high, found.weight);
  };
  EXPECT_EQ(tap(0), std::tuple(0, 0, 0.0));
  EXPECT_EQ(tap(1), std::tuple(0, 1, 0.25));
  EXPECT_EQ(tap(3), std::tuple(1, 1, 0.0));
}

TEST(Rules, AResizeWhosePositionsWouldOverflowIsRefused) {
  Tracer tracer(f32, Tracer::Goal::graph);
  const Traced x = tracer.input("x", {std::int64_t{1} << 40});
  const AxisMap slightly{.scale = (1 << 30) - 1, .divisor = 1 << 30};
  EXPECT_TRUE(throws([&] { emit::resample(tracer, x, {slightly}, x.shape); }, {"2^61"}));
}

TEST(SingleOp, ConvTakesItsOperandsAsInputs) {
  const Graph graph = conv_graph({2, 4, 9, 9}, {6, 2, 3, 3}, true,
                                 {.stride = {2, 1}, .padding = 1, .dilation = 2, .groups = 2});
  ASSERT_EQ(graph.inputs.size(), 3);
  EXPECT_EQ(graph[graph.inputs[1].node].shape, (Shape{6, 2, 3, 3}));
  EXPECT_EQ(graph[graph.inputs[2].node].shape, Shape{6});
  EXPECT_EQ(output_of(graph), (Shape{2, 6, 4, 7}));
  EXPECT_EQ(output_of(conv_graph({1, 4, 5}, {4, 3, 3}, false,
                                 {.stride = 2, .padding = 1, .transposed = true, .output_padding = 1})),
            (Shape{1, 3, 10}));
}

TEST(SingleOp, PoolStrideIsTheKernelByDefault) {
  EXPECT_EQ(output_of(pool_graph({1, 2, 7, 9}, {.kernel = {2, 3}})), (Shape{1, 2, 3, 3}));
  EXPECT_EQ(output_of(pool_graph({1, 2, 7, 9}, {.kernel = 2, .ceil_mode = true})), (Shape{1, 2, 4, 5}));
  EXPECT_EQ(output_of(pool_graph({1, 2, 7, 9}, {.output_size = 1})), (Shape{1, 2, 1, 1}));
}

TEST(SingleOp, ErrorsNameTheRuleAndTheValues) {
  EXPECT_TRUE(
      throws([] { conv_graph({1, 3, 8, 8}, {4, 2, 3, 3}, false, {}); }, {"conv:", "expects 2", "has 3"}));
  EXPECT_TRUE(throws([] { conv_graph({1, 3, 8, 2}, {4, 3, 3, 3}, false, {}); }, {"3 columns", "width is 2"}));
  EXPECT_TRUE(throws([] { conv_graph({1, 3, 8}, {4, 3, 3, 3}, false, {}); }, {"as many axes"}));
  EXPECT_TRUE(throws([] { conv_graph({1, 3, 8}, {4, 3, 3}, false, {.stride = 0}); }, {"stride", "not 0"}));
  EXPECT_TRUE(
      throws([] { conv_graph({1, 3, 8}, {4, 3, 3}, false, {.stride = {1, 1}}); }, {"stride has 2 values"}));
  EXPECT_TRUE(throws([] { conv_graph({1, -3, 8}, {4, 3, 3}, false, {}); }, {"negative"}));
  EXPECT_TRUE(throws([] { pool_graph({1, 3, 8}, {}); }, {"pool:", "kernel or an output_size"}));
  EXPECT_TRUE(throws([] { pool_graph({8, 8}, {.kernel = 2}); }, {"[batch, channels]", "8x8"}));
  for (const PoolOptions& options : {PoolOptions{.kernel = 2}, PoolOptions{.output_size = 1}})
    EXPECT_TRUE(throws([&] { pool_graph({1, 0, 8}, options); }, {"1x0x8 has no channels"}));
}

}  // namespace
}  // namespace convolt
