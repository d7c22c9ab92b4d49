// Casts, and models whose inputs and outputs fit 16 bits while a value between them does not.
#include <algorithm>
#include <cmath>

#include "convolt/files.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/io/half.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/host_executor.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

using namespace test::onnx;
using Values = std::vector<float>;

enum DataType {
  float32 = 1,
  uint8 = 2,
  int64 = 7,
  float16 = 10,
  float64 = 11,
  bfloat16 = 16,
  e4m3 = 17,
  e5m2 = 19
};

struct Loaded {
  Graph graph;
  Weights weights;

  explicit Loaded(const std::string& nodes) {
    const std::string bytes = model(nodes, 19);
    graph = trace(import_onnx(convolt::onnx::parse_model(bytes, ".")), {}).graph;
    weights = onnx_weights(convolt::onnx::parse_model(bytes, "."));
  }

  HostTensor on_cpu(const HostTensor& x, DType dtype) const {
    return evaluate(graph, {&x, 1}, weights, dtype)[0];
  }
  HostTensor on_gpu(const HostTensor& x, DType dtype) const {
    return run_guarded(make_engine(make_program(graph, on_device({.dtype = dtype})), weights), {&x, 1})[0];
  }
};

/// A node with one result.
std::string let(const std::string& result, const std::string& type, const Names& inputs,
                const std::string& more = "") {
  return node(type, inputs, {result}, more);
}

std::string cast(const std::string& result, const std::string& from, int to, const std::string& more = "") {
  return let(result, "Cast", {from}, integer("to", to) + more);
}

std::string filled(const std::string& name, const Shape& shape, float value) {
  return floats(name, shape, Values(element_count(shape), value));
}

const std::string constants = integers("channels", {1}) + integers("pixels", {2, 3}) + filled("two", {}, 2) +
                              filled("three", {}, 3) + filled("tiny", {}, 1e-12F);
const std::string image = input({"1", "8", "4", "4"}) + constants;
const std::string square = let("s", "Mul", {"x", "x"});
const std::string over_root = let("r", "Sqrt", {"m"}) + let("y", "Div", {"x", "r"});
const std::string two_by_two = list("kernel_shape", {2, 2});
const std::string scores = image + integers("tokens", {8, 16}) + let("t", "Reshape", {"x", "tokens"}) +
                           let("k", "Transpose", {"t"}) + let("s", "MatMul", {"t", "k"});

struct Hazard {
  std::string name;
  std::string nodes;
  float reach;  ///< The input lies within this of `centre`.
  float centre = 0;
};

void PrintTo(const Hazard& hazard, std::ostream* out) { *out << hazard.name; }

const std::vector<Hazard> hazards{
    {"RmsNorm", image + square + let("m", "ReduceMean", {"s", "channels"}) + over_root, 3000},
    {"RmsNormOfSmallValues", image + square + let("m", "ReduceMean", {"s", "channels"}) + over_root, 1e-4F},
    {"SumSquare", image + let("m", "ReduceSumSquare", {"x", "pixels"}) + over_root, 3000},
    {"ReciprocalRootOfAnEpsilon",
     image + square + let("m", "ReduceMean", {"s", "channels"}) + let("e", "Add", {"m", "tiny"}) +
         let("r", "Sqrt", {"e"}) + let("i", "Reciprocal", {"r"}) + let("y", "Mul", {"x", "i"}),
     0},
    {"NormalizeAVectorTooLong",
     image + let("n", "ReduceL2", {"x", "pixels"}) + let("c", "Clip", {"n", "tiny"}) +
         let("shape", "Shape", {"x"}) + let("e", "Expand", {"c", "shape"}) + let("y", "Div", {"x", "e"}),
     60000},
    {"EpsilonThatIsAWeight",
     image + filled("e", {8, 1, 1}, 1e-9F) + let("a", "Abs", {"x"}) + let("d", "Add", {"a", "e"}) +
         let("y", "Div", {"x", "d"}),
     0},
    {"VarianceByMoments",
     image + square + let("m2", "ReduceMean", {"s", "pixels"}) + let("m", "ReduceMean", {"x", "pixels"}) +
         let("mm", "Pow", {"m", "two"}) + let("y", "Sub", {"m2", "mm"}),
     40, 1000},
    {"LocalVarianceByConvolution",
     image + filled("w", {8, 1, 3, 3}, 1.F / 9) + square +
         let("m2", "Conv", {"s", "w"}, integer("group", 8)) +
         let("m", "Conv", {"x", "w"}, integer("group", 8)) + let("mm", "Mul", {"m", "m"}) +
         let("y", "Sub", {"m2", "mm"}),
     40, 1000},
    {"GemThroughAPool",
     image + let("c", "Clip", {"x", "tiny"}) + let("p", "Pow", {"c", "three"}) +
         let("m", "AveragePool", {"p"}, two_by_two) + let("third", "Reciprocal", {"three"}) +
         let("y", "Pow", {"m", "third"}),
     500},
    {"GemWithAPowerForEachChannel",
     image + filled("q", {8, 1, 1}, 3.5) + let("p", "Pow", {"x", "q"}) +
         let("m", "GlobalAveragePool", {"p"}) + let("root", "Reciprocal", {"q"}) +
         let("y", "Pow", {"m", "root"}),
     100, 200},
    {"SquaresThroughViewsAndPadding",
     image + integers("pads", {0, 0, 1, 1, 0, 0, 1, 1}) + square +
         let("t", "Transpose", {"s"}, list("perm", {0, 1, 3, 2})) +
         let("j", "Concat", {"t", "s"}, integer("axis", 1)) +
         let("p", "Pad", {"j", "pads"}, text("mode", "edge")) + let("m", "MaxPool", {"p"}, two_by_two) +
         let("y", "Sqrt", {"m"}),
     3000},
    {"DivisiveNormByConvolution",
     image + filled("w", {8, 8, 1, 1}, 0.125) + square + let("m", "Conv", {"s", "w"}) + over_root, 3000},
    {"PoolOfAConvolutionsSquares",
     image + filled("w", {8, 8, 1, 1}, 0.5) + let("c", "Conv", {"x", "w"}) + let("s", "Pow", {"c", "two"}) +
         let("m", "AveragePool", {"s"}, two_by_two) + let("y", "Sqrt", {"m"}),
     3000},
    {"CosineSimilarity",
     image + let("t", "Transpose", {"x"}, list("perm", {0, 1, 3, 2})) + let("p", "Mul", {"x", "t"}) +
         let("dot", "ReduceSum", {"p", "channels"}) + let("a", "ReduceL2", {"x", "channels"}) +
         let("b", "ReduceL2", {"t", "channels"}) + let("ab", "Mul", {"a", "b"}) +
         let("y", "Div", {"dot", "ab"}),
     3000},
    {"ExpSumLog",
     image + let("e", "Exp", {"x"}) + let("m", "ReduceSum", {"e", "channels"}) + let("y", "Log", {"m"}), 40},
    {"SpeltOutSoftmax",
     image + let("e", "Exp", {"x"}) + let("m", "ReduceSum", {"e", "channels"}) + let("y", "Div", {"e", "m"}),
     5, -30},
    {"SumThenDivide",
     image + filled("n", {}, 16) + let("m", "ReduceSum", {"x", "pixels"}) + let("y", "Div", {"m", "n"}), 100,
     30000},
    {"MaskOfAHugeNumber",
     image + filled("far", {}, -1e9) + let("m", "Add", {"x", "far"}) + let("y", "Softmax", {"m"}), 1},
    {"AttentionScores", scores + let("p", "Softmax", {"s"}) + let("y", "MatMul", {"p", "t"}), 3000},
    {"AttentionWithNoSoftmax",
     scores + filled("n", {}, 1e4) + let("m", "MatMul", {"s", "t"}) + let("y", "Div", {"m", "n"}), 300},
    {"LocalResponseNorm", image + let("y", "LRN", {"x"}, integer("size", 3)), 60000},
    {"CastFromHalfCoversConvolutions",
     input({"1", "8", "4", "4"}, float16) + filled("up", {8, 8, 1, 1}, 300) +
         filled("down", {8, 8, 1, 1}, 1e-4F) + cast("f", "x", float32) + let("a", "Conv", {"f", "up"}) +
         let("b", "Conv", {"a", "down"}) + cast("y", "b", float16),
     3000},
    {"CastInAFloatModel",
     image + cast("f", "x", float32) + let("a", "Add", {"f", "x"}) + let("y", "Sub", {"a", "x"}), 60000},
};

class HalfPrecision : public testing::TestWithParam<Hazard> {};

TEST_P(HalfPrecision, AgreesWithF32WhateverIsFused) {
  constexpr double tolerance = 1e-3;  // Two roundings to f16.
  const Hazard& hazard = GetParam();
  Loaded loaded(hazard.nodes);
  HostTensor x = seeded_tensor({1, 8, 4, 4}, 1);
  for (float& value : x.values) value = round_to(hazard.centre + value * hazard.reach, f16);
  const HostTensor expected = loaded.on_cpu(x, f32);
  ASSERT_TRUE(std::ranges::all_of(expected.values, [](float y) { return std::abs(y) < 65504; }));
  EXPECT_TRUE(is_close(loaded.on_cpu(x, f16), expected, tolerance));
  EXPECT_TRUE(is_close(loaded.on_gpu(x, f16), expected, tolerance));

  // With every value an output, nothing is fused.
  for (NodeId id = 0; id < loaded.graph.size(); ++id)
    loaded.graph.outputs.push_back({std::to_string(id), id});
  const Program apart = make_program(loaded.graph, {.dtype = f16});
  EXPECT_TRUE(is_close(run_on_host(apart, loaded.weights, {&x, 1})[0], expected, tolerance));
}

INSTANTIATE_TEST_SUITE_P(Of, HalfPrecision, testing::ValuesIn(hazards), testing::PrintToStringParamName());

TEST(Precision, ASumIsScaledBeforeItIsRoundedOnEitherDevice) {
  const Loaded loaded(image + filled("w", {8, 8, 1, 1}, 1) + filled("scale", {8, 1, 1}, 0.125) +
                      let("c", "Conv", {"x", "w"}) + let("y", "Mul", {"c", "scale"}));
  const HostTensor x{{1, 8, 4, 4}, Values(128, 32768)};
  EXPECT_EQ(loaded.on_cpu(x, f16).values, x.values);
  EXPECT_EQ(loaded.on_gpu(x, f16).values, x.values);
}

/// Apart from statistics, which have one value for each channel.
void expect_only_f16(const Program& program) {
  for (const Launch& launch : program.launches) {
    const View& y = launch.region.y();
    const bool is_statistic = y.rank() > 2 && element_count(y.shape) == y.shape[0] * y.shape[1];
    EXPECT_TRUE(y.type == Storage::f16 || is_statistic) << launch.layer;
    EXPECT_TRUE(!launch.region.is_layer() || launch.region.operation().dtype == f16) << launch.layer;
  }
}

TEST(Precision, OrdinaryNetworksKeepTheirLaunchesAndSixteenBits) {
  int count = 0;
  for (const auto& folder : std::filesystem::directory_iterator(source_path("tests/data/onnx/networks"))) {
    SCOPED_TRACE(folder.path().filename().string());
    const Shape shape = load_npy(folder.path() / "input_0.npy").shape;
    const Graph graph = trace(load_network(folder.path() / "model.onnx"), {shape}).graph;
    const Program half = make_program(graph, {.dtype = f16});
    EXPECT_LE(half.launches.size(), make_program(graph, {}).launches.size());
    expect_only_f16(half);
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(Precision, GatesAndTheCastsAroundANetworkAskForNothing) {
  const std::string rest =
      filled("w", {8, 8, 1, 1}, 1) + filled("six", {}, 6) + filled("zero", {}, 0) + filled("v", {8}, 1) +
      let("b", "Conv", {"f", "w"}) + let("c", "BatchNormalization", {"b", "v", "v", "v", "v"}) +
      let("g", "Clip", {"c", "zero", "six"}) + let("h", "Mul", {"c", "g"}) +
      let("m", "GlobalAveragePool", {"h"}) + let("e", "Conv", {"m", "w"}) + let("t", "Sigmoid", {"e"}) +
      let("u", "Mul", {"h", "t"}) + let("d", "Conv", {"u", "w"}) + let("r", "Add", {"d", "u"}) +
      cast("y", "r", float32);
  const Names shape{"1", "8", "4", "4"};
  const auto launches = [&](const std::string& start) {
    const Program program = make_program(Loaded(start + rest).graph, {.dtype = f16});
    expect_only_f16(program);
    return program.launches.size();
  };
  const std::size_t plain = launches(input(shape) + let("f", "Identity", {"x"}));
  EXPECT_EQ(launches(input(shape, uint8) + cast("f", "x", float32)), plain);
  EXPECT_EQ(launches(input(shape) + cast("f", "x", float32)), plain);
  EXPECT_EQ(launches(input(shape) + cast("f", "x", float16)), plain);
}

struct Rounding {
  std::string cast;
  Values expected;
};

// Ties, subnormals, the largest numbers and what lies past them.
const Values awkward{1 + 0x1p-11F, 1 + 0x3p-8F, 17,    19,    0x3p-10F,  -0x3p-25F,
                     464,          -465,        61440, 65520, -INFINITY, NAN};
const std::vector<Rounding> roundings{
    {integer("to", float16),
     {1, 1 + 0x3p-8F, 17, 19, 0x3p-10F, -0x1p-23F, 464, -465, 61440, INFINITY, -INFINITY, NAN}},
    {integer("to", bfloat16),
     {1, 1 + 0x1p-6F, 17, 19, 0x3p-10F, -0x3p-25F, 464, -464, 61440, 65536, -INFINITY, NAN}},
    {integer("to", e4m3), {1, 1, 16, 20, 0x1p-8F, 0, 448, -448, 448, 448, -448, NAN}},
    {integer("to", e4m3) + integer("saturate", 0), {1, 1, 16, 20, 0x1p-8F, 0, 448, NAN, NAN, NAN, NAN, NAN}},
    {integer("to", e5m2), {1, 1, 16, 20, 0x3p-10F, 0, 448, -448, 57344, 57344, -57344, NAN}},
    {integer("to", e5m2) + integer("saturate", 0),
     {1, 1, 16, 20, 0x3p-10F, 0, 448, -448, INFINITY, INFINITY, -INFINITY, NAN}},
    {integer("to", float64), awkward}};

TEST(Casts, RoundAsTheySayOnDataAndOnConstants) {
  const HostTensor x{{12}, awkward};
  for (const auto& [attributes, values] : roundings) {
    const HostTensor expected{{12}, values};
    const Loaded on_data(input({"12"}) + let("t", "Cast", {"x"}, attributes) + cast("y", "t", float32));
    EXPECT_TRUE(is_close(on_data.on_cpu(x, f32), expected, 0));
    EXPECT_TRUE(is_close(on_data.on_gpu(x, f32), expected, 0));
    const Loaded on_weight(input({"12"}) + floats("w", {12}, awkward) + let("y", "Cast", {"w"}, attributes));
    EXPECT_TRUE(is_close(on_weight.on_cpu(x, f32), expected, 0));
  }
}

TEST(Casts, RoundEvenWhereThePlanHasTheirTypeAndFusesThem) {
  const Loaded loaded(input({"1"}) + filled("step", {}, 1) + filled("base", {}, 2048) +
                      let("a", "Add", {"x", "step"}) + cast("h", "a", float16) +
                      let("y", "Sub", {"h", "base"}));
  EXPECT_EQ(loaded.on_cpu({{1}, {2048}}, f16).values, Values{0});
  EXPECT_EQ(loaded.on_gpu({{1}, {2048}}, f16).values, Values{0});
}

TEST(Casts, TakeTheTypeOfAValueWithoutComputingIt) {
  const auto y = [](const std::string& nodes) {
    return Loaded(input({"1"}, float16) + nodes).on_cpu({{1}, {0}}, f32).values;
  };
  const std::string like_data = let("unrun", "Floor", {"x"}) + let("y", "CastLike", {"c", "unrun"});
  EXPECT_EQ(y(filled("c", {}, 2049) + like_data), Values{2048});
  EXPECT_EQ(y(integers("c", {2049, 70000}) + like_data), (Values{2048, INFINITY}));
  EXPECT_EQ(y(filled("c", {}, -2.7F) + let("n", "Size", {"x"}) + let("y", "CastLike", {"c", "n"})),
            Values{-2});
}

TEST(Casts, OfDataToIntegersDropTheFraction) {
  const HostTensor x{{3}, {-2.7F, 0.5F, 300.9F}};
  for (const std::string& nodes :
       {cast("y", "x", int64), integers("n", {1}) + let("y", "CastLike", {"x", "n"})})
    EXPECT_EQ(evaluate(Loaded(input({"3"}) + nodes).graph, {&x, 1}, {})[0].values, (Values{-2, 0, 300}));
  constexpr int uint8 = 2;
  const Loaded narrowed(input({"3"}) + cast("n", "x", int64) + cast("y", "n", uint8));
  EXPECT_EQ(evaluate(narrowed.graph, {&x, 1}, {})[0].values, (Values{254, 0, 44}));
}

TEST(Casts, ThatCannotRoundAsTheySayAreRefused) {
  const auto refuses = [](const std::string& nodes, std::string_view part) {
    return throws([&] { Loaded(input({"1"}) + nodes).graph.size(); }, {part});
  };
  constexpr int e4m3_with_one_zero = 18;
  constexpr int int4 = 22;
  EXPECT_TRUE(refuses(cast("y", "x", e4m3_with_one_zero), "data type 18"));
  EXPECT_TRUE(refuses(cast("y", "x", int4), "data type 22"));
  EXPECT_TRUE(refuses(let("n", "NonZero", {"x"}) + let("y", "CastLike", {"x", "n"}), "NonZero (n)"));
  EXPECT_TRUE(
      refuses(integers("n", {(1 << 24) + 1}) + cast("d", "n", float64) + cast("y", "d", int64), "exactly"));
}

}  // namespace
}  // namespace convolt::test
