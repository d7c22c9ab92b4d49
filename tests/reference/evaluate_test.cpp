#include "host/reference/evaluate.hpp"

#include <cmath>
#include <numeric>

#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;
using Values = std::vector<float>;

/// The result of one node whose inputs are constants.
Values run(const Op& op, const std::vector<HostTensor>& inputs, const Shape& shape) {
  Graph graph;
  Node node{op, {}, shape};
  for (const HostTensor& x : inputs) {
    node.inputs.push_back(graph.add({op::Constant{std::make_shared<HostTensor>(x)}, {}, x.shape}));
  }
  return evaluate_node(graph, graph.add(node), {}).values;
}

HostTensor counting(const Shape& shape) {
  HostTensor tensor{shape, Values(element_count(shape))};
  std::iota(tensor.values.begin(), tensor.values.end(), 0.F);
  return tensor;
}

TEST(ReferenceMap, BroadcastsAgainstTheOperandsAndTheNode) {
  EXPECT_EQ(run(op::Map{operand(0) * 10 + operand(1)}, {counting({2, 1}), counting({3})}, {2, 2, 3}),
            (Values{0, 1, 2, 10, 11, 12, 0, 1, 2, 10, 11, 12}));
}

TEST(ReferenceMap, ReducesOverAxesThatLieApart) {
  const Expression x = operand(0);
  const HostTensor cube = counting({2, 2, 2});
  EXPECT_EQ(run(op::Map{apply(Fn::sum_over, x), {0, 2}}, {cube}, {1, 2, 1}), (Values{10, 18}));
  EXPECT_EQ(run(op::Map{x + apply(Fn::min_over, x - apply(Fn::max_over, x)), {0, 2}}, {cube}, {2, 2, 2}),
            (Values{-5, -4, -3, -2, -1, 0, 1, 2}));
  EXPECT_EQ(run(op::Map{apply(Fn::sum_over, x), {1}}, {counting({2, 1000})}, {2, 1}),
            (Values{499500, 1499500}));
  EXPECT_EQ(run(op::Map{apply(Fn::sum_over, x), {1}}, {counting({2, 0})}, {2, 1}), (Values{0, 0}));
}

TEST(ReferenceMap, MaxAndMinPassANanOn) {
  for (const Fn fn : {Fn::max, Fn::min}) {
    const Values y = run(op::Map{apply(fn, operand(0), operand(1))}, {{{2}, {NAN, 1}}, {{2}, {1, NAN}}}, {2});
    EXPECT_TRUE(std::isnan(y[0]) && std::isnan(y[1]));
  }
  EXPECT_TRUE(std::isnan(run(op::Map{apply(Fn::max_over, operand(0)), {0}}, {{{3}, {1, NAN, 2}}}, {1})[0]));
}

TEST(ReferenceCopies, PermutesATensorLargerThanOneBlock) {
  const Values y = run(op::Permute{{2, 0, 1}}, {counting({37, 5, 101})}, {101, 37, 5});
  for (int i = 0; i < std::ssize(y); ++i) ASSERT_EQ(y[i], i % 185 * 101 + i / 185) << i;
}

TEST(ReferenceCopies, SlicesJoinsAndResamples) {
  EXPECT_EQ(run(op::Slice{{1, 3}, {1, -2}}, {counting({3, 4})}, {2, 2}), (Values{7, 5, 11, 9}));
  EXPECT_EQ(run(op::Concat{1}, {counting({2, 1}), counting({2, 0}), counting({2, 2})}, {2, 3}),
            (Values{0, 0, 1, 1, 2, 3}));
  const AxisMap halves{.divisor = 2, .linear = true, .border = AxisMap::Border::edge};
  EXPECT_EQ(run(op::Resample{{{.shift = -1}, halves}, 9}, {counting({1, 2})}, {2, 4}),
            (Values{9, 9, 9, 9, 0, 0.5, 1, 1}));
}

/// y = x * w + b, on one feature.
Graph affine() {
  Graph graph;
  const NodeId x = graph.add({op::Input{}, {}, {1, 1}, "x"});
  const NodeId w = graph.add({op::Weight{"w"}, {}, {1, 1}});
  const NodeId b = graph.add({op::Weight{"b"}, {}, {1}});
  const NodeId product = graph.add({op::Conv{}, {x, w}, {1, 1}});
  graph.inputs = {{"x", x}};
  graph.outputs = {{"y", graph.add({op::Map{operand(0) + operand(1)}, {product, b}, {1, 1}})}};
  return graph;
}

TEST(Evaluate, RoundsInputsFiltersAndResultsButNotABias) {
  const auto y = [](float x, float w, float b, DType dtype) {
    const Weights weights{{"w", {{1, 1}, {w}}}, {"b", {{1}, {b}}}};
    return evaluate(affine(), {{HostTensor{{1, 1}, {x}}}}, weights, dtype)[0].values[0];
  };
  const float fine = 1 + 0x1p-12F;
  EXPECT_EQ(y(fine, 1, -1, f32), 0x1p-12F);
  for (const DType dtype : {tf32, f16, bf16}) {
    EXPECT_EQ(y(fine, 1, -1, dtype), 0);
    EXPECT_EQ(y(1, fine, -1, dtype), 0);
    EXPECT_EQ(y(-1, 1, fine, dtype), 0x1p-12F);
    EXPECT_EQ(y(1, 1, 0x1p-12F, dtype), dtype == tf32 ? fine : 1);
  }
}

TEST(Evaluate, NamesAWrongInputOrWeight) {
  const std::vector<HostTensor> x{counting({1, 1})};
  const HostTensor b = counting({1});
  EXPECT_TRUE(throws([&] { evaluate(affine(), {}, {}); }, {"takes 1 inputs", "0 were given"}));
  EXPECT_TRUE(throws([&] { evaluate(affine(), {{b}}, {}); }, {"input 'x' has shape 1,", "1x1"}));
  EXPECT_TRUE(throws([&] { evaluate(affine(), x, {{"b", b}}); }, {"weight 'w'", "missing", "given are b"}));
  EXPECT_TRUE(
      throws([&] { evaluate(affine(), x, {{"b", b}, {"w", b}}); }, {"weight 'w' has shape 1,", "1x1"}));
  EXPECT_TRUE(throws([&] { evaluate(affine(), x, {{"b", b}, {"w", {{1, 1}, {}}}}); }, {"'w' has 0 values"}));
}

TEST(Evaluate, AnOutputMayRepeatOrShareItsElements) {
  Graph graph = affine();
  const NodeId y = graph.outputs[0].node;
  graph.outputs = {{"a", y}, {"b", graph.add({op::Reshape{}, {y}, {1}})}, {"c", y}};
  const Weights weights{{"w", {{1, 1}, {3}}}, {"b", {{1}, {1}}}};
  for (const HostTensor& output : evaluate(graph, {{HostTensor{{1, 1}, {2}}}}, weights)) {
    EXPECT_EQ(output.values, Values{7});
  }
}

TEST(SeededWeights, KeepADeepNetworkAtItsScale) {
  for (const auto& [normalised, residual] : {std::pair{false, false}, {true, false}, {false, true}}) {
    Graph graph;
    const Shape shape{8, 128};
    NodeId x = graph.add({op::Input{}, {}, shape, "x"});
    graph.inputs = {{"x", x}};
    const auto weight = [&](const Shape& size) {
      return graph.add({op::Weight{std::to_string(graph.size())}, {}, size});
    };
    for (int layer = 0; layer < 50; ++layer) {
      const NodeId skip = std::exchange(x, graph.add({op::Conv{}, {x, weight({128, 128})}, shape}));
      if (residual) x = graph.add({op::Map{operand(0) + operand(1)}, {x, skip}, shape});
      const Expression norm = (operand(0) - operand(1)) * operand(2) / apply(Fn::sqrt, operand(3) + 1e-5);
      if (normalised) x = graph.add({op::Map{norm}, {x, weight({128}), weight({128}), weight({128})}, shape});
      x = graph.add({op::Map{apply(Fn::max, operand(0), 0)}, {x}, shape});
    }
    graph.outputs = {{"y", x}};
    const Values y = evaluate(graph, {{seeded_tensor(shape, 1)}}, seeded_weights(graph, 2))[0].values;
    const double size = std::sqrt(std::inner_product(y.begin(), y.end(), y.begin(), 0.0) / 1024);
    EXPECT_GT(size, 0.01);
    EXPECT_LT(size, 100);
  }
}

}  // namespace
}  // namespace convolt
