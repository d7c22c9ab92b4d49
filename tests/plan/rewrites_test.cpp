#include "host/plan/rewrites.hpp"

#include <algorithm>

#include "tests/plan/graphs.hpp"
#include "tests/support/random_graphs.hpp"

namespace convolt::test {
namespace {

TEST(Rewrites, ZeroPaddingFoldsIntoAConvolution) {
  for (const char* layers :
       {"ZeroPad2d((1, 2, 0, 3))\nConv2d(5, 4, 3)", "ZeroPadding2D(((1, 2), (0, 3)))\nConv2D(4, 3)"}) {
    const Graph graph = graph_of(layers, {1, 5, 6, 5});
    const Graph folded = fold_zero_padding(hoist_maps(graph));
    EXPECT_EQ(count<op::Resample>(folded), 0) << layers;
    EXPECT_TRUE(same_results(graph, folded));
  }
}

TEST(Rewrites, OtherPaddingStays) {
  for (const char* layers :
       {"ZeroPad2d(1)\nMaxPool2d(3)", "ReflectionPad2d(1)\nConv2d(5, 4, 3)",
        "ConstantPad2d(1, 2.0)\nConv2d(5, 4, 3)", "ZeroPad2d((-1, 1, 0, 0))\nConv2d(5, 4, 3)",
        "ZeroPad2d(1)\nConvTranspose2d(5, 4, 3)"}) {
    EXPECT_EQ(count<op::Resample>(fold_zero_padding(graph_of(layers, {1, 5, 6, 5}))), 1) << layers;
  }
}

TEST(Rewrites, BiasAndBatchNormBecomeOneScaleAndShift) {
  const Graph graph = graph_of("Conv2d(3, 4, 3)\nBatchNorm2d(4)", {2, 3, 6, 5});
  const Graph folded = fold_batch_norm(graph);
  EXPECT_EQ(count<op::Map>(graph), 2);
  EXPECT_EQ(count<op::Map>(folded), 1);
  EXPECT_TRUE(same_results(graph, folded));
}

TEST(Rewrites, TransposesAroundChannelsLastLayersCancel) {
  const Graph graph = graph_of(
      "Conv2D(4, 3)\nBatchNormalization()\nActivation('relu')\nMaxPooling2D(2)\nConv2D(4, 1)", {1, 8, 8, 3});
  const Graph hoisted = hoist_maps(graph);
  EXPECT_EQ(count<op::Permute>(hoisted), 2);
  EXPECT_TRUE(same_results(graph, hoisted));
}

TEST(Rewrites, AChainOfMapsBecomesOne) {
  const Graph graph = graph_of("Tanh()\nSiLU()\nSoftmax(dim=1)\nLeakyReLU()", {2, 7});
  const Graph fused = fuse_maps(graph);
  EXPECT_EQ(count<op::Map>(fused), 1);
  EXPECT_TRUE(same_results(graph, fused));
}

TEST(Rewrites, ALongChainIsCutWhereTheKernelsLimitIt) {
  std::string layers;
  for (int i = 0; i < 40; ++i) layers += "BatchNorm1d(7)\nGELU()\n";
  const Graph graph = graph_of(layers, {2, 7});
  EXPECT_LT(count<op::Map>(fuse_maps(graph)), 20);
  EXPECT_NO_THROW(make_program(graph, {}));
}

TEST(Rewrites, AGrowingConcatenationNests) {
  NetworkBuilder net;
  std::vector parts{net.apply(Conv{.out = 8, .kernel = 1}, net.input("x"))};
  for (int i = 0; i < 4; ++i) parts.push_back(net.apply(Conv{.out = 8, .kernel = 1}, net.concatenate(parts)));
  net.output("y", net.concatenate(parts));
  const Graph graph = trace(net.build(), {{1, 3, 4, 4}}).graph;
  const Graph nested = nest_concats(graph);
  EXPECT_EQ(nested[nested.outputs[0].node].inputs.size(), 2);
  EXPECT_TRUE(same_results(graph, nested));
  EXPECT_EQ(make_program(graph, {}).launches.size(), 5);
}

TEST(Rewrites, AFlattenedChannelsLastTensorIsReadInPlace) {
  const Graph graph = graph_of("Conv2d(3, 4, 3)\nFlatten()\nLinear(?, 5)", {2, 3, 6, 5});
  const Graph rewritten = flatten_in_place(graph, nchw);
  EXPECT_EQ(count<op::Permute>(rewritten), 1);
  EXPECT_TRUE(same_results(graph, rewritten));
  EXPECT_EQ(make_program(graph, {}).launches.size(), 2);
}

TEST(Rewrites, AReluAfterAMaxPoolJoinsTheConvolution) {
  const Graph graph = graph_of("Conv2d(3, 4, 3)\nMaxPool2d(2)\nReLU()", {2, 3, 8, 9});
  const Graph rewritten = relu_before_max_pool(graph);
  EXPECT_TRUE(rewritten[rewritten.outputs[0].node].as<op::Pool>());
  EXPECT_TRUE(same_results(graph, rewritten, 0));
  const Graph average = relu_before_max_pool(graph_of("Conv2d(3, 4, 3)\nAvgPool2d(2)\nReLU()", {2, 3, 8, 9}));
  EXPECT_TRUE(average[average.outputs[0].node].as<op::Map>());
}

TEST(Rewrites, KeepTheResultsOfRandomGraphs) {
  Dice dice;
  for (int round = 0; round < Dice::cases(1000); ++round) {
    const Graph graph = random_graph(dice, 10);
    Costs costs({});
    ASSERT_TRUE(same_results(graph, rewrite(graph, round % 2 == 0 ? nchw : nhwc, costs), 0))
        << "graph " << round;
  }
}

}  // namespace
}  // namespace convolt::test
