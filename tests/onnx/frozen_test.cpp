// Inputs of other sizes than a model declares. Exported models are in tests/data/onnx/frozen.
#include <algorithm>

#include "convolt/engine.hpp"
#include "host/import/onnx/model.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

using namespace test::onnx;

class Written {
 public:
  explicit Written(const std::string& graph)
      : bytes_(model(graph)), network_(import_onnx(convolt::onnx::parse_model(bytes_, "."))) {}

  const Network& network() const { return network_; }

  HostTensor run(const HostTensor& x) const {
    return evaluate(trace(network_, {x.shape}).graph, {&x, 1},
                    onnx_weights(convolt::onnx::parse_model(bytes_, ".")))[0];
  }

  Result refuses(const Shape& shape, std::string_view cause) const {
    return throws([&] { trace(network_, {shape}); }, {"exported for", cause});
  }

 private:
  std::string bytes_;
  Network network_;
};

std::string reshape(const std::string& from, const Shape& shape, const std::string& to) {
  return integers(to + "_shape", shape) + node("Reshape", {from, to + "_shape"}, {to});
}

/// Its Reshape has `batch` for the first axis, where a zero follows the input.
Written classifier(const std::string& declared, std::int64_t batch) {
  return Written(input({declared, "8", "12", "12"}) + floats("w", {16, 8, 3, 3}, std::vector<float>(1152)) +
                 floats("m", {400, 10}, std::vector<float>(4000)) + node("Conv", {"x", "w"}, {"c"}) +
                 node("Relu", {"c"}, {"r"}) +
                 node("MaxPool", {"r"}, {"p"}, list("kernel_shape", {2, 2}) + list("strides", {2, 2})) +
                 reshape("p", {batch, -1}, "f") + node("MatMul", {"f", "m"}, {"y"}));
}

TEST(FrozenBatch, IsPlannedAsADynamicOneIs) {
  for (const std::int64_t batch : {8, 4096}) {
    const Plan dynamic = plan(classifier("n", 0).network(), {batch, 8, 12, 12});
    for (const std::int64_t declared : {1, 4}) {
      const Plan frozen = plan(classifier(std::to_string(declared), declared).network(), {batch, 8, 12, 12});
      EXPECT_EQ(frozen.launches(), dynamic.launches());
      EXPECT_EQ(to_string(frozen.summary()), to_string(dynamic.summary()));
    }
  }
}

TEST(FrozenBatch, MayBeALetter) {
  const Sizes shape = parse_shape("N,8,12,12");
  EXPECT_EQ(to_json(summarize(classifier("4", 4).network(), shape)),
            to_json(summarize(classifier("n", 0).network(), shape)));
}

TEST(FrozenBatch, TakesNoMoreLaunchesForThousandsOfSamples) {
  const auto planned = [](std::int64_t samples) {
    return plan(
        load_network(source_path("tests/data/onnx/frozen/batch-attention-token-repeated-dynamo/model.onnx")),
        {samples, 2, 4, 6});
  };
  const Plan few = planned(99);
  const Plan many = planned(99'999);
  EXPECT_EQ(many.launches(), few.launches());
  EXPECT_LE(many.arena().bytes, few.arena().bytes * 1000);
}

TEST(FrozenBatch, AModelServesEachBatchFromOneNetwork) {
  const Written flat(input({"2", "1", "2"}) + reshape("x", {2, -1}, "f") + node("Neg", {"f"}, {"y"}));
  const Model served(flat.network(), {});
  for (const HostTensor& x : {HostTensor{{1, 1, 2}, {1, 2}}, {{3, 1, 2}, {1, 2, 3, 4, 5, 6}}}) {
    HostTensor expected{{x.shape[0], 2}, x.values};
    for (float& value : expected.values) value = -value;
    EXPECT_TRUE(is_close(served.engine({x.shape}).run({&x, 1})[0], expected, 0));
  }
}

TEST(FrozenBatch, OneThatIsReadFromTheShapeIsTheWholeBatch) {
  const std::string divided =
      input({"2"}) + node("Shape", {"x"}, {"s"}) + node("Cast", {"s"}, {"n"}, integer("to", 1));
  EXPECT_EQ(Written(divided + node("Div", {"x", "n"}, {"y"})).run({{4}, {4, 8, 12, 16}}).values,
            (std::vector<float>{1, 2, 3, 4}));
  EXPECT_TRUE(Written(divided + node("Div", {"x", "n"}, {"d"}) + reshape("d", {2, 1}, "y"))
                  .refuses({4}, "computes with its batch size"));
}

TEST(FrozenBatch, TheFirstOfOneSampleIsNotEachSample) {
  const std::string first = input({"1", "2"}) + integers("zero", {0}) + integers("one", {1});
  for (const std::string& pick :
       {node("Slice", {"x", "zero", "one"}, {"p"}), node("Gather", {"x", "zero"}, {"p"})})
    EXPECT_TRUE(
        Written(first + pick + node("Sub", {"x", "p"}, {"y"})).refuses({3, 2}, "layer p does not keep"));
}

TEST(FrozenBatch, AnOutputMustHaveItFirst) {
  EXPECT_TRUE(Written(input({"2", "3"}) + reshape("x", {2, 3, 1}, "r") + node("Transpose", {"r"}, {"y"}))
                  .refuses({4, 3}, "the output 'y'"));
}

TEST(FrozenMap, ABatchThatRunsInPiecesMayHaveAnotherMap) {
  const Written pooled(input({"1", "1", "4"}) + node("GlobalMaxPool", {"x"}, {"p"}) +
                       reshape("p", {1, -1}, "y"));
  EXPECT_TRUE(is_close(pooled.run({{2, 1, 3}, {1, 3, 2, 6, 5, 4}}), {{2, 1}, {3, 6}}, 0));
}

TEST(FrozenMap, AMinusOneMayNotMoveTheMapIntoAnotherAxis) {
  const std::string x = input({"1", "4", "2", "2"});
  EXPECT_TRUE(Written(x + reshape("x", {-1, 16}, "y")).refuses({1, 4, 4, 4}, "size 16"));
  EXPECT_TRUE(Written(x + reshape("x", {1, -1, 2, 2}, "y")).refuses({1, 4, 4, 4}, "size 2"));
  EXPECT_EQ(Written(x + reshape("x", {1, 2, 2, -1}, "y")).run(seeded_tensor({1, 4, 3, 5}, 0)).shape,
            (Shape{1, 2, 2, 15}));
}

TEST(FrozenMap, LettersAreRefusedUnlessARemarkSaysWhatIsNeeded) {
  const Summary summary = summarize(classifier("1", 1).network(), parse_shape("1,8,H,W"));
  EXPECT_EQ(summary.layers.back().remarks, std::vector<std::string>{"needs 16*((H-2)//2)*((W-2)//2) == 400"});
  const Written resized(input({"1", "1", "4"}) + integers("sizes", {1, 1, 8}) +
                        node("Resize", {"x", "", "", "sizes"}, {"y"}));
  EXPECT_TRUE(throws([&] { summarize(resized.network(), parse_shape("1,1,L")); }, {"layer y (Resize)"}));
}

TEST(FrozenMap, AGridThatIsMadeFromTheShapeFollowsIt) {
  const Written grid(input({"1", "2"}) + integers("zero", {0}) + integers("one", {1}) +
                     node("Shape", {"x"}, {"s"}) + node("Gather", {"s", "one"}, {"n"}) +
                     node("Range", {"zero", "n", "one"}, {"r"}) +
                     node("Cast", {"r"}, {"c"}, integer("to", 1)) + node("Add", {"x", "c"}, {"y"}));
  EXPECT_EQ(grid.run({{1, 3}, {10, 20, 30}}).values, (std::vector<float>{10, 21, 32}));
}

TEST(FrozenMap, ADivisorMayBeMadeFromItInSteps) {
  const Written scaled(input({"1", "12", "8"}) + integers("area", {96}) +
                       node("Cast", {"area"}, {"c"}, integer("to", 1)) + node("Sqrt", {"c"}, {"root"}) +
                       node("Div", {"x", "root"}, {"y"}));
  EXPECT_TRUE(scaled.refuses({1, 6, 6}, "the number 9.79796"));
  EXPECT_TRUE(scaled.refuses({1, 12, 4}, "the number 9.79796"));
}

TEST(FrozenMap, AConstantOutputMayBeAGridOfIt) {
  const Written priors(input({"1", "2"}) + node("Relu", {"x"}, {"y"}) + floats("grid", {2}, {0, 1}) +
                       field(12, field(1, "grid")));
  EXPECT_TRUE(priors.refuses({1, 3}, "the output 'grid' is a constant"));
  EXPECT_EQ(to_string(trace(priors.network(), {{5, 2}}).summary.outputs[0].shape), "2");
}

TEST(FrozenMap, ATransposedConvolutionMayHoldItsOutputShape) {
  EXPECT_TRUE(
      Written(input({"1", "1", "4"}) + floats("w", {1, 1, 2}, {1, 1}) +
              node("ConvTranspose", {"x", "w"}, {"y"}, list("strides", {2}) + list("output_shape", {8})))
          .refuses({1, 1, 5}, "layer y (ConvTranspose)"));
}

}  // namespace
}  // namespace convolt::test
