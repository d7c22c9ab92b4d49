// Indices and control flow: what must stay exact, what needs no table, and what is refused.
#include <algorithm>
#include <numeric>

#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::indices_test {
namespace {

using namespace test::onnx;
using test::throws;
using Numbers = std::vector<float>;

Graph graph_from(const std::string& nodes, const Names& outputs = {}) {
  const std::string bytes = model(nodes);
  return trace(import_onnx(onnx::parse_model(bytes, "."), outputs), {}).graph;
}

/// Holds the reference and the kernels to the same values.
void expect_everywhere(const Graph& graph, const HostTensor& x, DType dtype, const Numbers& expected) {
  const Program program = make_program(graph, test::on_device({.dtype = dtype}));
  const HostTensor wanted{graph[graph.outputs[0].node].shape, expected};
  EXPECT_TRUE(test::is_close(evaluate(graph, {&x, 1}, {}, dtype)[0], wanted, 0));
  EXPECT_TRUE(test::is_close(run_guarded(make_engine(program, {}), {&x, 1})[0], wanted, 0));
}

std::string subgraph(const std::string& name, const std::string& nodes, const Names& inputs,
                     const Names& outputs) {
  std::string graph = nodes;
  for (const std::string& port : inputs) graph += field(11, field(1, port));
  for (const std::string& port : outputs) graph += field(12, field(1, port));
  return attribute(name, field(6, graph));
}

std::string whole(const std::string& name, std::int64_t value) {
  return tensor(name, {}, 7, field(7, value));
}

TEST(OnnxIndices, TopKOfALongRowIsExactInSixteenBits) {
  // Many scores tie, and the first of equals comes first.
  HostTensor x = test::Dice().integers({2, 2500}, 100);
  x.values[2499] = NAN;
  for (const bool largest : {true, false}) {
    Numbers expected;
    for (const float* row : {x.values.data(), x.values.data() + 2500}) {
      std::vector<int> order(2500);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(
          order, {}, [&](int i) { return (std::isnan(row[i]) ? 1e9F : row[i]) * (largest ? -1.F : 1.F); });
      expected.insert(expected.end(), order.begin(), order.begin() + 30);
    }
    const Graph graph =
        graph_from(input({"2", "2500"}) + integers("k", {30}) +
                   node("TopK", {"x", "k"}, {"best", "y"}, integer("largest", largest ? 1 : 0)));
    expect_everywhere(graph, x, largest ? bf16 : f16, expected);
  }
}

TEST(OnnxIndices, ArithmeticOnAnArgMaxOfALongRowIsExactInSixteenBits) {
  HostTensor x{{2, 70001}, Numbers(140002)};
  x.values[69993] = x.values[70000] = 1;
  x.values[70001 + 40001] = NAN;
  const Graph graph = graph_from(
      input({"2", "70001"}) + integers("seven", {7}) + node("ArgMax", {"x"}, {"at"}, integer("axis", 1)) +
      node("Div", {"at", "seven"}, {"row"}) + node("Mod", {"at", "seven"}, {"column"}) +
      node("Concat", {"at", "row", "column"}, {"y"}, integer("axis", 1)));
  expect_everywhere(graph, x, bf16, {69993, 9999, 0, 40001, 5714, 3});
  EXPECT_EQ(make_program(graph, {.dtype = bf16}).outputs[0].dtype, f32);
}

TEST(OnnxIndices, AnInputOfIndicesIsExactAndOneOutsideGivesNaN) {
  const Graph graph =
      graph_from(input({"4"}, 7) + whole("a", 0) + whole("b", 5000) + whole("c", 1) +
                 node("Range", {"a", "b", "c"}, {"table"}) + node("Gather", {"table", "x"}, {"y"}));
  expect_everywhere(graph, {{4}, {4097, -1, 5000, -1e12}}, bf16, {4097, 4999, NAN, NAN});
}

TEST(OnnxIndices, AComputedGridKeepsItsFraction) {
  // In 16 bits, both positions would round to a neighbour's.
  const Graph graph =
      graph_from(input({"1", "1", "4097"}) + node("ReduceMin", {"x"}, {"zero"}) +
                 floats("a", {}, {3001.0F / 2048 - 1}) + floats("b", {}, {4003.0F / 2048 - 1}) +
                 node("Add", {"zero", "a"}, {"first"}) + node("Add", {"zero", "b"}, {"second"}) +
                 node("Concat", {"first", "second"}, {"grid"}, integer("axis", 1)) +
                 node("GridSample", {"x", "grid"}, {"y"}, integer("align_corners", 1)));
  HostTensor x{{1, 1, 4097}, Numbers(4097)};
  x.values[3001] = 3;
  x.values[4003] = 5;
  expect_everywhere(graph, x, f16, {3, 5});
}

TEST(OnnxIndices, UpsamplingThatIsWrittenAsAGatherNeedsNoTable) {
  // More indices than shape arithmetic may read.
  constexpr std::int64_t side = 1500;
  std::vector<std::int64_t> pairs;
  for (std::int64_t i = 0; i < side * side; ++i)
    pairs.insert(pairs.end(), {i / side / 2, (2 * (i % side) + 1) / 3});
  const std::string table(reinterpret_cast<const char*>(pairs.data()), 8 * pairs.size());
  const Graph graph = graph_from(
      input({"1", "8", "750", "1000"}) + tensor("pairs", {side, side, 2}, 7, field(9, table)) +
      node("Transpose", {"x"}, {"a"}, list("perm", {2, 3, 0, 1})) + node("GatherND", {"a", "pairs"}, {"b"}) +
      node("Transpose", {"b"}, {"y"}, list("perm", {2, 3, 0, 1})));
  const Program program = make_program(graph, {.dtype = f16});
  ASSERT_EQ(program.launches.size(), 1);
  EXPECT_TRUE(program.launches[0].call.table.empty());
}

// PyTorch's default exporter writes `as_strided` so, as in ConvNeXt.
TEST(OnnxControlFlow, ALoopOverConstantsGivesIndices) {
  const std::string body =
      integers("flat", {-1}) + whole("zero", 0) + whole("one", 1) + floats("unit", {1}, {1}) +
      node("Gather", {"sizes", "i"}, {"size"}) + node("Gather", {"strides", "i"}, {"stride"}) +
      node("Range", {"zero", "size", "one"}, {"range"}) + node("Mul", {"range", "stride"}, {"steps"}) +
      node("Equal", {"i", "zero"}, {"first"}) +
      node("If", {"first"}, {"shape"},
           subgraph("then_branch", node("Identity", {"flat"}, {"z"}), {}, {"z"}) +
               subgraph("else_branch",
                        node("ConcatFromSequence", {"ones"}, {"tail"}, integer("axis", 0)) +
                            node("Cast", {"tail"}, {"rest"}, integer("to", 7)) +
                            node("Concat", {"flat", "rest"}, {"z"}, integer("axis", 0)),
                        {}, {"z"})) +
      node("Reshape", {"steps", "shape"}, {"column"}) + node("Add", {"so_far", "column"}, {"sum"}) +
      node("SequenceInsert", {"ones", "unit"}, {"more"});
  const Graph graph =
      graph_from(input({"6"}) + node("Gather", {"x", "indices"}, {"y"}) + integers("sizes", {2, 3}) +
                 integers("strides", {3, 1}) + whole("rank", 2) + whole("start", 0) +
                 node("SequenceEmpty", {}, {"none"}) +
                 node("Loop", {"rank", "", "start", "none"}, {"indices", "left"},
                      subgraph("body", body, {"i", "on", "so_far", "ones"}, {"on", "sum", "more"})));
  EXPECT_EQ(graph[graph.outputs[0].node].shape, (Shape{3, 2}));
  const HostTensor x{{6}, {0, 1, 2, 3, 4, 5}};
  EXPECT_EQ(evaluate(graph, {&x, 1}, {})[0].values, (Numbers{0, 3, 1, 4, 2, 5}));
}

TEST(OnnxControlFlow, RefusesDataEndlessLoopsAndOnlyTheBranchThatIsTaken) {
  const std::string branches =
      subgraph("then_branch", node("Det", {"x"}, {"z"}), {}, {"z"}) + subgraph("else_branch", "", {}, {"x"});
  const auto with = [&](const std::string& condition) {
    return graph_from(input({"1"}) + condition + node("If", {"c"}, {"y"}, branches));
  };
  EXPECT_EQ(with(whole("c", 0)).size(), 1);
  EXPECT_TRUE(throws([&] { with(whole("c", 1)); }, {"Det (z)", "not supported", "--outputs"}));
  EXPECT_TRUE(throws([&] { with(node("IsNaN", {"x"}, {"c"})); }, {"If (y)", "not on the model's data"}));
  const std::string endless =
      node("Loop", {"", "", "x"}, {"y"}, subgraph("body", "", {"i", "on", "v"}, {"on", "v"}));
  EXPECT_TRUE(throws([&] { graph_from(input({"1"}) + endless); }, {"y (Loop)", "unrolled"}));
  std::string nested = node("Relu", {"x"}, {"y"});
  for (int depth = 0; depth < 20; ++depth)
    nested = node("If", {"c"}, {"y"}, subgraph("then_branch", nested, {}, {"y"}));
  EXPECT_TRUE(throws([&] { graph_from(nested); }, {"nested more than 16"}));
  EXPECT_TRUE(throws([&] { graph_from(node("Relu", {"a"}, {"y"}) + node("Relu", {"y"}, {"a"})); },
                     {"'a', which y reads"}));
}

TEST(OnnxSpaceToDepth, HasPyTorchsOrderOnlyWhereItsExporterMeantThat) {
  const HostTensor x{{1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7}};
  const auto run = [&](const std::string& name, const std::string& mode = "") {
    const Graph graph = graph_from(
        input({"1", "2", "2", "2"}) + node("SpaceToDepth", {"x"}, {name}, integer("blocksize", 2) + mode),
        {name});
    return evaluate(graph, {&x, 1}, {})[0].values;
  };
  const Numbers standard{0, 4, 1, 5, 2, 6, 3, 7};
  EXPECT_EQ(run("y"), standard);
  EXPECT_EQ(run("node_pixel_unshuffle_1"), x.values);
  EXPECT_EQ(run("node_pixel_unshuffle", text("mode", "DCR")), standard);
}

TEST(OnnxOutputs, CutAGraphBeforeWhatCannotRun) {
  const std::string nodes = input({"2"}) + field(11, field(1, "limit")) + node("Neg", {"x"}, {"boxes"}) +
                            node("Abs", {"x"}, {"scores"}) +
                            node("NonMaxSuppression", {"boxes", "scores", "limit"}, {"y"});
  const Graph graph = graph_from(nodes, {"scores", "boxes"});
  const HostTensor x{{2}, {1, -2}};
  const std::vector<HostTensor> outputs = evaluate(graph, {&x, 1}, {});
  EXPECT_EQ(outputs.at(0).values, (Numbers{1, 2}));
  EXPECT_EQ(outputs.at(1).values, (Numbers{-1, 2}));
  EXPECT_TRUE(throws([&] { graph_from(nodes, {"score"}); }, {"'score'", "no node"}));
  EXPECT_TRUE(throws([&] { graph_from(nodes, {"boxes", "boxes"}); }, {"twice"}));
}

}  // namespace
}  // namespace convolt::indices_test
