#include <gtest/gtest.h>

#include "convolt/layers.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;

void expect_same(const Network& built, const char* text, const Shape& shape) {
  const Trace expected = trace(parse_layers(text), {shape});
  const Trace actual = trace(built, {shape});
  EXPECT_EQ(to_string(actual.summary), to_string(expected.summary));
  const Weights weights = seeded_weights(expected.graph, 1);
  const std::array x{seeded_tensor(shape, 2)};
  EXPECT_EQ(evaluate(actual.graph, x, weights)[0].values, evaluate(expected.graph, x, weights)[0].values);
}

TEST(Builder, StructsMeanWhatTheTextDoes) {
  expect_same(sequential(Conv{.out = 4, .kernel = 3}, ReLU{}, MaxPool{.kernel = 2}, Flatten{},
                         Linear{.out = 5}, Softmax{}),
              "Conv2d(1, 4, 3) ReLU() MaxPool2d(2) Flatten() Linear(36, 5) Softmax(1)", {2, 1, 8, 8});
  expect_same(
      sequential(
          Conv{.out = 4,
               .kernel = {3, 2},
               .stride = 2,
               .padding = 1,
               .dilation = 3,
               .groups = 2,
               .bias = false},
          BatchNorm{.epsilon = 0.5}, LeakyReLU{.slope = 0.25}, Upsample{.scale = {3, 2}},
          ConvTranspose{.out = 2, .kernel = 3, .stride = 3, .padding = 2, .output_padding = 1, .dilation = 4},
          MaxPool{.kernel = 3, .stride = 2, .padding = 1, .dilation = 2, .ceil_mode = true},
          AvgPool{.kernel = 3, .padding = 1, .ceil_mode = true, .count_include_pad = false},
          AdaptiveMaxPool{{3, 2}}, GELU{}, SiLU{}),
      "Conv2d(2, 4, (3, 2), stride=2, padding=1, dilation=3, groups=2, bias=False) BatchNorm2d(4, eps=0.5) "
      "LeakyReLU(0.25) Upsample(scale_factor=(3, 2)) "
      "ConvTranspose2d(4, 2, 3, stride=3, padding=2, output_padding=1, dilation=4) "
      "MaxPool2d(3, stride=2, padding=1, dilation=2, ceil_mode=True) "
      "AvgPool2d(3, padding=1, ceil_mode=True, count_include_pad=False) AdaptiveMaxPool2d((3, 2)) GELU() "
      "SiLU()",
      {1, 2, 9, 9});
  expect_same(sequential(Conv{.out = 2, .kernel = 2, .same_padding = true}, "LSTM(5, 3)", Sigmoid{},
                         AdaptiveAvgPool{}, Tanh{}),
              "Conv1d(1, 2, 2, padding='same') LSTM(5, 3) Sigmoid() AdaptiveAvgPool1d(1) Tanh()", {2, 1, 5});
}

TEST(Builder, BranchesWithSeveralInputsAndOutputs) {
  NetworkBuilder net;
  const auto a = net.input("a");
  const auto b = net.input("b");
  const auto joined = net.concatenate({net.add(a, b), net.multiply(a, b), net.subtract(a, b)}, -1);
  net.output("joined", net.permute(net.reshape(joined, {0, 3, -1}), {0, -1, 1}));
  net.output("mean", net.rescale(net.mean(joined, {1}), 6, 1));

  const Graph graph = trace(net.build(), {{1, 2}, {1}}).graph;
  const auto outputs = evaluate(graph, std::array{HostTensor{{1, 2}, {1, 2}}, HostTensor{{1}, {10}}}, {});
  EXPECT_EQ(graph.outputs[1].name, "mean");
  EXPECT_EQ(outputs[0].shape, (Shape{1, 2, 3}));
  EXPECT_EQ(outputs[0].values, (std::vector<float>{11, 10, -9, 12, 20, -8}));
  EXPECT_EQ(outputs[1].shape, Shape{1});
  EXPECT_FLOAT_EQ(outputs[1].values[0], 37);
}

TEST(Builder, StepsWithOneNameShareWeights) {
  NetworkBuilder net;
  const Layer layer("Linear(in_features=2, out_features=2, bias=False)");
  net.output("y", net.apply(layer, net.apply(layer, net.input("x", Sizes{1, 2}), "body.fc"), "body.fc"));
  const Trace traced = trace(net.build(), {});
  EXPECT_EQ(traced.summary.params.number(), 4);
  const Weights weights{{"body.fc.weight", {{2, 2}, {2, 0, 0, 3}}}};
  EXPECT_EQ(evaluate(traced.graph, std::array{HostTensor{{1, 2}, {1, 1}}}, weights)[0].values,
            (std::vector<float>{4, 9}));
}

TEST(Builder, ErrorsNameTheStep) {
  EXPECT_TRUE(throws([] { trace(sequential(ReLU{}, Linear{.in = 3, .out = 1}), {{1, 4}}); },
                     {"layer 1 (Linear)", "Linear(4, 1)"}));
  EXPECT_TRUE(throws([] { trace(sequential(Conv{.out = 1}), {{1, 1, 4}}); }, {"Conv1d", "kernel_size"}));
  EXPECT_TRUE(throws([] { trace(sequential(ReLU{}), {}); }, {"shape"}));

  NetworkBuilder net;
  const auto x = net.input("x");
  EXPECT_TRUE(throws([&] { net.build(); }, {"no output"}));
  EXPECT_TRUE(throws([&] { net.add(x, {}); }, {"this builder"}));
  EXPECT_TRUE(throws([&] { net.input("x"); }, {"two inputs"}));
  net.output("y", net.add(x, net.apply(Conv{.out = 2, .kernel = 3}, x), "skip"));
  EXPECT_TRUE(throws([&] { trace(net.build(), {{1, 2, 8}}); }, {"layer skip (Add)", "1x2x8", "1x2x6"}));
}

}  // namespace
}  // namespace convolt
