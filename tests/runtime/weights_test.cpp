// Weights that a network never reads.
#include "host/io/file.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/runtime/small_network.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace convolt::test {
namespace {

using Values = std::vector<float>;
using Runner = Values (*)(const Network&, const Weights&, const HostTensor&, const PlanOptions&);

constexpr Runner runners[] = {
    [](const Network& network, const Weights& weights, const HostTensor& x, const PlanOptions& options) {
      return Engine(plan(network, x.shape, options), weights).run({&x, 1})[0].values;
    },
    [](const Network& network, const Weights& weights, const HostTensor& x, const PlanOptions& options) {
      return Model(network, weights, options).engine({x.shape}).run({&x, 1})[0].values;
    },
    [](const Network& network, const Weights& weights, const HostTensor& x, const PlanOptions& options) {
      return run_on_cpu(plan(network, x.shape, options), weights, {&x, 1})[0].values;
    },
};

TEST(UnusedWeights, AreRefusedByNameUnlessLeniencyIsAskedFor) {
  const SmallNetwork small;
  const Network no_bias = parse_layers("MaxPool1d(2) Conv1d(2, 3, 3, bias=False) MaxPool1d(3, 2)");
  Weights more = small.weights;
  more["3.weight"] = more["3.bias"] = {{1}, {1}};
  for (const Runner run : runners) {
    EXPECT_TRUE(throws([&] { run(no_bias, small.weights, small.x, {}); },
                       {"never reads the weight '1.bias'", "strict"}));
    EXPECT_TRUE(throws([&] { run(small.network, more, small.x, {}); }, {"weights '3.bias', '3.weight'"}));
    EXPECT_EQ(run(small.network, more, small.x, {.strict = false}), small.y);
    EXPECT_TRUE(throws([&] { run(small.network, {}, small.x, {.strict = false}); }, {"1.weight", "missing"}));
  }
}

TEST(UnusedWeights, ABatchNormsCountIsExemptAndALongListIsCutShort) {
  const SmallNetwork small;
  Weights more = small.weights;
  more["2.num_batches_tracked"] = more["num_batches_tracked"] = {{}, {7}};
  for (const Runner run : runners) EXPECT_EQ(run(small.network, more, small.x, {}), small.y);
  for (int i = 10; i < 40; ++i) more[std::to_string(i) + ".bias"] = {};
  EXPECT_TRUE(throws([&] { Engine(small.planned, more); }, {"'10.bias'", "'21.bias' and 18 more"}));
}

TEST(UnusedWeights, AnOnnxModelsOwnAreExemptButNotOthersInTheirPlace) {
  using namespace onnx;
  const ScratchFolder folder;
  write_file(folder / "model.onnx",
             model(input({"1", "1", "2"}) + floats("spare", {2}, {5, 6}) + floats("scales", {3}, {1, 1, 2}) +
                   node("Resize", {"x", "", "scales"}, {"y"})));
  const Network network = load_network(folder / "model.onnx");
  const Weights own = load_weights(folder / "model.onnx");
  ASSERT_EQ(own.size(), 2);
  const HostTensor x{{1, 1, 2}, {1, 2}};
  for (const Runner run : runners) {
    EXPECT_EQ(run(network, own, x, {}), (Values{1, 1, 2, 2}));
    // The scales were read while planning, so that these would be ignored.
    EXPECT_TRUE(throws([&] { run(network, {{"scales", {{3}, {1, 1, 3}}}}, x, {}); }, {"'scales'"}));
    EXPECT_TRUE(throws([&] { run(network, {{"misspelt", x}}, x, {}); }, {"'misspelt'"}));
  }
}

}  // namespace
}  // namespace convolt::test
