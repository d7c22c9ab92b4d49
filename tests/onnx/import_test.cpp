#include <algorithm>
#include <numeric>

#include "convolt/files.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

using namespace test::onnx;
using test::throws;
using Values = std::vector<float>;

/// `bytes` must outlive the result.
Network network_of(const std::string& bytes) { return import_onnx(onnx::parse_model(bytes, ".")); }

Trace traced(const std::string& graph) { return trace(network_of(model(graph)), {}); }

/// The output for an input that counts up from 1.
Values run(const std::string& graph, int opset = 20) {
  const std::string bytes = model(graph, opset);
  const Graph built = trace(network_of(bytes), {}).graph;
  std::vector<HostTensor> inputs;
  for (const Graph::Port& port : built.inputs) {
    HostTensor& x = inputs.emplace_back(seeded_tensor(built[port.node].shape, 0));
    std::iota(x.values.begin(), x.values.end(), 1.F);
  }
  return evaluate(built, inputs, onnx_weights(onnx::parse_model(bytes, ".")))[0].values;
}

testing::AssertionResult refuses(const std::string& graph, std::initializer_list<std::string_view> parts) {
  return throws([&] { traced(graph); }, parts);
}

template <class Kind>
std::int64_t count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as<Kind>() != nullptr; });
}

TEST(OnnxImport, OneErrorListsEveryNodeThatCannotRun) {
  const std::string graph =
      input({"1", "1", "4"}) + node("Relu", {"x"}, {"fine"}) + node("Loop", {"fine"}, {"a"}) +
      node("NonZero", {"a"}, {"b"}) + node("NonZero", {"b"}, {"c"}) + node("MaxPool", {"c"}, {"d", "where"}) +
      node("Reshape", {"d", "where"}, {"e"}) + node("Resize", {"e"}, {"f"}, integer("antialias", 1)) +
      node("ReduceProd", {"f"}, {"g"}) + node("Relu", {"g"}, {"h"}, field(7, "com.example")) +
      node("DequantizeLinear", {"h"}, {"y"}) + node("Det", {"x"}, {"unused"});
  EXPECT_TRUE(
      refuses(graph, {"9 of the model's nodes", "Loop (a): its graphs are missing", "NonZero (b, c)",
                      "MaxPool (d): pooling indices", "Reshape (e): input 1 depends on the model's data",
                      "Resize (f): antialias", "ReduceProd (g)", "Relu (h): the domain com.example",
                      "DequantizeLinear (y): quantised", "--outputs", "`load_network`: fine"}));
}

TEST(OnnxImport, AWrongNodeIsNamedWithTheRuleAndTheValues) {
  const std::string x = input({"1", "2", "3"});
  const std::string w = floats("w", {2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(refuses(x + w + node("MatMul", {"x", "w"}, {"y"}), {"y (MatMul)", "3 columns meet 2 rows"}));
  EXPECT_TRUE(refuses(x + node("Conv", {"x"}, {"y"}), {"y (Conv)", "input 1 is missing"}));
  EXPECT_TRUE(refuses(x + node("MaxPool", {"x"}, {"y"}, list("kernel_shape", {2, 2})),
                      {"kernel_shape has 2 values"}));
  for (const std::int64_t pad : {INT64_MIN, INT64_MAX}) {
    EXPECT_TRUE(refuses(x + node("MaxPool", {"x"}, {"y"}, list("kernel_shape", {2}) + list("pads", {pad, 0})),
                        {"below 2^31"}));
  }
  EXPECT_TRUE(refuses(x + integers("i", {2}) + node("Gather", {"x", "i"}, {"y"}, integer("axis", 1)),
                      {"index 2", "1x2x3"}));
  EXPECT_TRUE(refuses(x + node("Relu", {"z"}, {"y"}), {"'z', which y reads"}));
  EXPECT_TRUE(
      throws([&] { trace(network_of(model(x + node("Relu", {"x"}, {"y"}))), {{2, 3}}); }, {"3 axes", "2x3"}));
}

TEST(OnnxImport, RefusesADamagedFileWhereverItIsCut) {
  const std::string whole = read_file(test::source_path("tests/data/onnx/edge/conv-pads-order/model.onnx"));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    ASSERT_TRUE(throws([&] { onnx::parse_model(whole.substr(0, size), "."); }, {"cut short"})) << size;
  }
  EXPECT_TRUE(refuses(floats("y", {3}, {1, 2}), {"tensor 'y'", "3 elements", "8 bytes"}));
  EXPECT_TRUE(refuses(floats("y", {1LL << 40, 1LL << 40}, {}), {"2^60"}));
  EXPECT_TRUE(throws([] { onnx::parse_model(model("", 5), "."); }, {"opset 5"}));
}

TEST(OnnxImport, RefusesPastItsLimits) {
  EXPECT_TRUE(refuses(field(1, fields(1, Names(1 << 19, "x"))), {"more than 524288"}));
  EXPECT_TRUE(refuses(external("y", {1}, std::string(1025, 'a')), {"over 1024 bytes"}));
  const std::string pads = integers("pads", {INT64_MIN, INT64_MAX});
  EXPECT_TRUE(refuses(input({"3"}) + pads + node("Pad", {"x", "pads"}, {"y"}), {"limit of 2^60"}));
  const std::string range = integers("a", {0}) + integers("b", {1LL << 40}) + integers("c", {1});
  EXPECT_TRUE(refuses(range + node("Range", {"a", "b", "c"}, {"y"}), {"limit of 4194304"}));
}

TEST(OnnxImport, ReadsEveryEncodingOfAWeight) {
  const double half = 0.5;
  const std::string bytes =
      model(tensor("packed", {2}, 1, field(4, raw({1, 2}))) +
            tensor("apart", {2}, 1, "\x25" + raw({1}) + "\x25" + raw({2})) +
            tensor("f16", {2}, 10, fields(5, Shape{0x3c00, 0x4000})) +
            node("Constant", {}, {"node"}, attribute("value_floats", field(7, raw({1, 2})))) +
            floats("bound", {}, {6}) +
            tensor("f64", {1}, 11, field(10, std::string(reinterpret_cast<const char*>(&half), 8))));
  const Weights weights = onnx_weights(onnx::parse_model(bytes, "."));
  for (const char* name : {"packed", "apart", "f16", "node"})
    EXPECT_EQ(weights.at(name).values, (Values{1, 2})) << name;
  EXPECT_EQ(weights.at("f64").values, Values{0.5});
  EXPECT_FALSE(weights.contains("bound"));
}

TEST(OnnxImport, PlansWithoutExternalWeightsAndFindsThemBesideTheModel) {
  const test::ScratchFolder folder;
  const std::filesystem::path path = folder / "modèle 1.ONNX";
  write_file(path, model(input({"2"}) + external("w", {2}, "w.data", "4") + node("Add", {"x", "w"}, {"y"})));
  EXPECT_EQ(trace(load_network(path), {}).summary.params.number(), 2);
  EXPECT_TRUE(throws([&] { load_weights(path); }, {"tensor 'w'", "w.data", "No such file"}));
  write_file(folder / "w.data", raw({1, 2}));
  EXPECT_TRUE(throws([&] { load_weights(path); }, {"w.data", "cut short"}));
  write_file(folder / "w.data", raw({1, 2, 3, 4}));
  EXPECT_EQ(load_weights(path).at("w").values, (Values{2, 3}));
  for (const std::string& outside : Names{"../w.data", "a/../../w.data", folder / "w.data"}) {
    EXPECT_TRUE(refuses(external("y", {2}, outside), {outside, "outside the model's folder"}));
  }
}

TEST(OnnxImport, IntegersStayExactThroughViewsAndArithmetic) {
  constexpr std::int64_t big = (1LL << 60) + 1;
  const std::string values =
      integers("a", {big + 7, big - 7}) + integers("b", {big}) + integers("two", {2}) +
      integers("order", {2, 1, 0}) + node("Concat", {"a", "b"}, {"joined"}, integer("axis", 0)) +
      node("Gather", {"joined", "order"}, {"picked"}) + node("Sub", {"picked", "b"}, {"v"});
  EXPECT_EQ(run(values + node("Identity", {"v"}, {"y"})), (Values{0, -7, 7}));
  EXPECT_EQ(run(values + node("Div", {"v", "two"}, {"y"})), (Values{0, -3, 3}));
  EXPECT_EQ(run(values + node("Mod", {"v", "two"}, {"y"})), (Values{0, 1, 1}));
  EXPECT_EQ(run(values + node("Mod", {"v", "two"}, {"y"}, integer("fmod", 1))), (Values{0, -1, 1}));
  EXPECT_EQ(run(values + node("Less", {"v", "two"}, {"c"}) + node("Where", {"c", "two", "v"}, {"y"})),
            (Values{2, 2, 7}));
  EXPECT_EQ(run(values + node("Cast", {"picked"}, {"y"}, integer("to", 6))), (Values{1, -6, 8}));
  EXPECT_EQ(run(integers("a", {9}) + integers("b", {2}) + integers("c", {-3}) +
                node("Range", {"a", "b", "c"}, {"y"})),
            (Values{9, 6, 3}));
  EXPECT_TRUE(refuses(values + node("Mul", {"a", "a"}, {"y"}), {"2^63"}));
}

TEST(OnnxImport, FloatArithmeticOnAShapeFoldsAndHasNoRow) {
  const std::string graph =
      input({"1", "1", "3"}) + floats("scales", {3}, {1, 1, 1.5}) + node("Shape", {"x"}, {"shape"}) +
      node("Cast", {"shape"}, {"real"}, integer("to", 1)) + node("Mul", {"real", "scales"}, {"scaled"}) +
      node("Ceil", {"scaled"}, {"whole"}) + node("Cast", {"whole"}, {"sizes"}, integer("to", 7)) +
      node("Resize", {"x", "", "", "sizes"}, {"y"});
  EXPECT_EQ(run(graph), (Values{1, 1, 2, 3, 3}));
  EXPECT_EQ(traced(graph).graph.size(), 2);
  EXPECT_EQ(traced(graph).summary.layers.size(), 1U);
}

TEST(OnnxImport, LettersPassThroughShapeArithmetic) {
  const std::string bytes =
      model(input({"N", "2", "L", ""}) + integers("zero", {0}) + integers("rest", {-1}) +
            integers("one", {1}) + integers("end", {INT64_MAX}) + integers("axis", {2}) +
            node("Slice", {"x", "one", "end", "axis"}, {"cut"}) + node("Shape", {"x"}, {"shape"}) +
            node("Gather", {"shape", "zero"}, {"batch"}) +
            node("Concat", {"batch", "rest"}, {"flat"}, integer("axis", 0)) +
            node("Reshape", {"cut", "flat"}, {"y"}));
  const Sizes y = summarize(network_of(bytes)).outputs[0].shape;
  EXPECT_EQ(to_string(y[0]), "N");
  EXPECT_EQ(y[1].substitute({{"L", 8}, {"input0_3", 5}}).number(), 70);
}

TEST(OnnxImport, ChoosesTheOperatorsThatHaveFastKernels) {
  const std::string x = input({"1", "2", "2", "2"});
  const std::string w = floats("w", {2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(count_of<op::Pool>(
                traced(x + integers("axes", {-1, -2}) + node("ReduceMean", {"x", "axes"}, {"y"})).graph),
            1);
  EXPECT_EQ(count_of<op::Conv>(traced(x + w + node("MatMul", {"x", "w"}, {"y"})).graph), 1);
  EXPECT_EQ(count_of<op::Conv>(traced(x + w + node("MatMul", {"w", "x"}, {"y"})).graph), 1);
  EXPECT_EQ(traced(x + node("Softmax", {"x"}, {"y"})).graph.size(), 2);
  EXPECT_EQ(traced(x + floats("six", {}, {6}) + node("Clip", {"x", "", "six"}, {"y"})).graph.size(), 2);
}

TEST(OnnxImport, MultipliesWithAConstantOnEitherSideOrNone) {
  const std::string values = input({"2", "2"}) + floats("w", {2, 2}, {0, 1, 10, 0});
  EXPECT_EQ(run(values + node("MatMul", {"x", "w"}, {"y"})), (Values{20, 1, 40, 3}));
  EXPECT_EQ(run(values + node("MatMul", {"w", "x"}, {"y"})), (Values{3, 4, 10, 20}));
  EXPECT_EQ(run(values + node("Gemm", {"x", "x"}, {"y"}, integer("transA", 1))), (Values{10, 14, 14, 20}));
}

TEST(OnnxImport, FollowsTheRulesOfOlderOpsets) {
  const std::string values = input({"1", "2", "2"}) + floats("v", {2}, {10, 20});
  EXPECT_EQ(run(values + node("Add", {"x", "v"}, {"y"}, integer("broadcast", 1) + integer("axis", 1)), 6),
            (Values{11, 12, 23, 24}));
  EXPECT_EQ(run(values + node("Neg", {"x"}, {"n"}) + node("PRelu", {"n", "v"}, {"y"}), 6),
            (Values{-10, -20, -60, -80}));
  const std::string softmax =
      values + node("Sub", {"x", "x"}, {"zeros"}) + node("Softmax", {"zeros"}, {"y"}, integer("axis", 1));
  EXPECT_EQ(run(softmax, 12), Values(4, 0.25));
  EXPECT_EQ(run(softmax, 13), Values(4, 0.5));
}

TEST(OnnxImport, FollowsOnnxruntimeAtTheCorners) {
  const auto resized = [](float scale) {
    return run(input({"7"}) + floats("s", {1}, {scale}) +
               node("Resize", {"x", "", "s"}, {"y"},
                    text("coordinate_transformation_mode", "asymmetric") + text("nearest_mode", "floor")));
  };
  EXPECT_EQ(resized(0.6F), (Values{1, 2, 4, 6}));
  EXPECT_EQ(resized(1.1F), (Values{1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(
      run(input({"4"}) + integers("pads", {-1, 2}) + node("Pad", {"x", "pads"}, {"y"}, text("mode", "wrap"))),
      (Values{2, 3, 4, 2, 3}));
  for (const std::int64_t end : {INT64_MIN, INT64_MAX}) {
    EXPECT_EQ(run(input({"3"}) + integers("back", {-1}) + integers("end", {end}) +
                  node("Slice", {"x", "back", "end", "", "back"}, {"y"})),
              (Values{3, 2, 1}));
  }
}

TEST(OnnxImport, TakesBytesWithChannelsLast) {
  const std::string pixels = input({"1", "2", "1", "2"}, 2);
  const std::string graph = pixels + node("Cast", {"x"}, {"real"}, integer("to", 1)) +
                            node("Transpose", {"real"}, {"y"}, list("perm", {0, 3, 1, 2}));
  EXPECT_EQ(run(graph), (Values{1, 3, 2, 4}));
  EXPECT_EQ(traced(graph).graph.axis_order, nhwc);
  EXPECT_TRUE(refuses(pixels + node("Div", {"x", "x"}, {"y"}), {"Div (y)", "cast to float"}));
}

}  // namespace
}  // namespace convolt
