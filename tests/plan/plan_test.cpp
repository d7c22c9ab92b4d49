#include "host/plan/plan.hpp"

#include "convolt/layers.hpp"
#include "host/plan/batching.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/host_executor.hpp"
#include "tests/support/random_graphs.hpp"

namespace convolt::test {
namespace {

const std::vector<Launch>& launches(const Plan& plan) { return plan.state().program.launches; }

TEST(Plan, TheInsideIsChannelsLastAndTheEndsAreTheUsers) {
  const Conv conv{.out = 16, .kernel = 3};
  const Plan three = plan(sequential(conv, ReLU{}, conv, conv, Sigmoid{}), {2, 3, 12, 12}, {.dtype = f16});
  std::string layouts;
  for (const Launch& launch : launches(three)) {
    layouts += std::string(to_string(launch.region.operation().x_layout)) + ">" +
               std::string(to_string(launch.region.operation().y_layout)) + " ";
  }
  EXPECT_EQ(layouts, "nchw>nhwc nhwc>nhwc nhwc>nchw ");
  EXPECT_EQ(three.outputs()[0].bytes(), 2 * 16 * 6 * 6 * 2);
}

TEST(Plan, PortsFollowTheLayoutInEitherDialect) {
  const auto strides = [](const char* layers, const Shape& shape, std::optional<Layout> layout) {
    return plan(parse_layers(layers), shape, {.layout = layout}).inputs()[0].strides;
  };
  EXPECT_EQ(strides("Conv2d(3, 4, 1)", {2, 3, 5, 7}, {}), (Shape{105, 35, 7, 1}));
  EXPECT_EQ(strides("Conv2d(3, 4, 1)", {2, 3, 5, 7}, nhwc), (Shape{105, 1, 21, 3}));
  EXPECT_EQ(strides("Conv2D(4, 1)", {2, 5, 7, 3}, {}), (Shape{105, 21, 3, 1}));
  EXPECT_EQ(strides("Conv2D(4, 1)", {2, 5, 7, 3}, nchw), (Shape{105, 7, 1, 35}));
}

TEST(Plan, AResidualBlockIsOneLaunchForEachConvolution) {
  NetworkBuilder net;
  const auto x = net.input("x");
  const auto unit = [&](NetworkBuilder::Value from) {
    return net.apply(BatchNorm{}, net.apply(Conv{.out = 8, .kernel = 3, .padding = 1}, from));
  };
  net.output("y", net.apply(ReLU{}, net.add(unit(net.apply(ReLU{}, unit(x))), unit(x))));
  const Graph graph = trace(net.build(), {{2, 8, 6, 6}}).graph;
  EXPECT_EQ(make_program(graph, {}).launches.size(), 3);
  EXPECT_TRUE(matches_reference(graph, {}, 1e-6));
}

TEST(Plan, APoolJoinsTheConvolutionBeforeIt) {
  for (const char* layers :
       {"Conv2d(16, 24, 3)\nReLU()\nMaxPool2d(2)", "Conv2d(16, 24, 3, padding=1)\nAvgPool2d((1, 4))",
        "Conv2d(16, 24, 1)\nMaxPool2d(2)\nReLU()"}) {
    for (PlanOptions options : {PlanOptions{.dtype = f16, .layout = nhwc}, PlanOptions{.dtype = f32}}) {
      const Graph large = trace(parse_layers(layers), {{32, 16, 131, 180}}).graph;
      EXPECT_EQ(make_program(large, options).launches.size(), 1) << layers;
      // On so small an input, a family that fuses no pool may be cheaper.
      const Graph graph = trace(parse_layers(layers), {{3, 16, 13, 18}}).graph;
      EXPECT_TRUE(matches_reference(graph, options)) << layers;
      options.family = "grouped";
      EXPECT_EQ(make_program(graph, options).launches.size(), 1) << layers;
      EXPECT_TRUE(matches_reference(graph, options)) << layers;
    }
  }
}

TEST(Plan, ResNet50TakesALaunchALayerAndATightArena) {
  SKIP_WITHOUT_SHARED("onnx/zoo");
  const Plan resnet =
      plan(load_network(shared_path("onnx/zoo/light_resnet50.onnx")), std::vector<Shape>{}, {.dtype = f16});
  // 53 convolutions, two pools and the classifier; this file then adds a softmax.
  EXPECT_EQ(resnet.launches(), 56 + 1);
  EXPECT_LE(resnet.arena().bytes, resnet.arena().peak_live_bytes * 21 / 20);
}

TEST(Plan, EveryZooGraphPlans) {
  SKIP_WITHOUT_SHARED("onnx/zoo");
  for (const auto& file : std::filesystem::directory_iterator(shared_path("onnx/zoo"))) {
    EXPECT_GT(plan(load_network(file), std::vector<Shape>{}).launches(), 10) << file;
  }
}

TEST(Plan, AnEmptyBatchLaunchesNothing) {
  const Plan empty = plan(load_network(source_path("examples/digits/net.txt")), {0, 1, 28, 28});
  EXPECT_EQ(empty.launches(), 0);
  EXPECT_EQ(empty.arena().bytes, 0);
}

TEST(Plan, WrongOptionsAreNamed) {
  const Network net = sequential(Conv{.out = 4, .kernel = 1});
  EXPECT_TRUE(throws([&] { plan(net, {1, 3, 4}, {.family = "fast"}); }, {"fast", "igemm"}));
  EXPECT_TRUE(throws([&] { plan(net, {1, 3, 4}, {.alignment = 2}); }, {"alignment", "4 bytes"}));
  EXPECT_TRUE(throws([&] { typical_device("sm_70"); }, {"sm_70", "sm_80"}));
}

TEST(Plan, RandomGraphsKeepTheirResultsThroughPlacementAndTheArena) {
  Dice dice;
  for (int round = 0; round < Dice::cases(1000); ++round) {
    const Graph graph = random_graph(dice, 10);
    const HostTensor x = dice.integers(graph[graph.inputs[0].node].shape);
    Weights weights = seeded_weights(graph, 1);
    for (auto& [name, weight] : weights) weight = dice.integers(weight.shape, 1);
    const Program program = make_program(graph, {.layout = dice.pick({nchw, nhwc})});
    const std::vector<HostTensor> expected = evaluate(graph, {&x, 1}, weights);
    const std::vector<HostTensor> actual = run_on_host(program, weights, {&x, 1});
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_TRUE(is_close(actual[i], expected[i], 0)) << "graph " << round;
  }
}

TEST(Plan, RandomGraphsRunToTheReference) {
  Dice dice;
  for (int round = 0; round < Dice::cases(24); ++round) {
    const PlanOptions options{.layout = dice.pick({nchw, nhwc}), .alignment = dice.pick({16, 16, 4})};
    ASSERT_TRUE(matches_reference(random_graph(dice, 8), options)) << "graph " << round;
  }
}

TEST(Batching, OnlyIndependentSamplesRunInPieces) {
  const auto separable = [](const char* layers, Shape shape) {
    const Network network = parse_layers(layers);
    const Graph whole = trace(network, {shape}).graph;
    shape[0] = 2;
    return runs_in_pieces(whole, trace(network, {shape}).graph);
  };
  EXPECT_TRUE(
      separable("Conv2d(3, 4, 3)\nBatchNorm2d(4)\nMaxPool2d(2)\nFlatten()\nLinear(?, 5)\nSoftmax(dim=1)",
                {6, 3, 8, 8}));
  EXPECT_TRUE(separable("LSTM(4, 3, batch_first=True)", {6, 5, 4}));
  EXPECT_TRUE(separable("Conv2D(4, 3, padding='same')\nUpSampling2D()", {6, 8, 8, 3}));
  EXPECT_FALSE(separable("LSTM(4, 3)", {6, 5, 4}));
  EXPECT_FALSE(separable("Softmax(dim=0)", {6, 6}));
  EXPECT_FALSE(separable("LazyConv2d(4, 3)", {6, 8, 8}));
  EXPECT_FALSE(separable("Flatten(0)\nLazyLinear(6)", {6, 6}));
}

}  // namespace
}  // namespace convolt::test
