#include <cmath>

#include "host/plan/rewrites.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/plan/graphs.hpp"

namespace convolt::test {
namespace {

Graph with_upsampling_folded(const Graph& graph) {
  Costs costs(with_slow_memory());
  return fold_upsampling(hoist_maps(graph), costs);
}

/// A convolution with a random window, of one to three axes, whose input may first be upsampled.
Graph random_window_graph(Dice& dice, bool upsamples) {
  const std::int64_t groups = dice.pick({1, 1, 2});
  Shape x{2, 2 * groups};
  Shape large = x;
  Shape w{3 * groups, 2};
  Shape y{2, 3 * groups};
  op::Resample resize{{{}, {}}};
  op::Conv conv{.groups = groups};
  for (auto a = dice.between(0, 2); a < 3; ++a) {
    const std::int64_t factor = upsamples ? dice.between(a == 2 ? 2 : 1, 3) : 1;
    x.push_back(dice.between(1, 3));
    large.push_back(x.back() * factor);
    resize.axes.push_back({.divisor = factor});
    Axis& axis =
        conv.window[a] = {dice.between(1, 4), upsamples ? 1 : dice.between(1, 2), dice.between(1, 2)};
    const std::int64_t reach = axis.extent() - 1;
    axis.pad_begin = dice.between(0, reach);
    axis.pad_end = dice.between(std::max<std::int64_t>(0, reach + 1 - large.back() - axis.pad_begin), reach);
    w.push_back(axis.kernel);
    y.push_back((large.back() + axis.pad_begin + axis.pad_end - reach - 1) / axis.stride + 1);
  }
  return {{{op::Input{}, {}, x}, {resize, {0}, large}, {op::Weight{"w"}, {}, w}, {conv, {1, 2}, y}},
          {{"x", 0}},
          {{"y", 3}}};
}

TEST(Upsampling, FoldsIntoAnyWindowOfStrideOne) {
  Dice dice;
  int folded = 0;
  const int rounds = Dice::cases(150);
  for (int round = 0; round < rounds; ++round) {
    const Graph graph = random_window_graph(dice, true);
    const Graph after = with_upsampling_folded(graph);
    folded += 1 - count<op::Resample>(after);
    ASSERT_TRUE(same_results(graph, after, 0)) << "graph " << round;
  }
  EXPECT_GT(folded, rounds / 3);
}

TEST(Upsampling, IsFoundHoweverItIsSpelt) {
  const auto model = [](const std::string& steps) {
    return "class Net(nn.Module):\n  def __init__(self):\n    self.conv = nn.Conv2d(4, 4, 3, padding=1)\n"
           "  def forward(self, x):\n    return self.conv(" +
           steps + ")";
  };
  for (const std::string& source :
       {model("F.interpolate(x, scale_factor=2)"),
        model("F.interpolate(x, size=(12, 8), mode='nearest-exact')"),
        model("F.relu(F.interpolate(F.interpolate(x, size=(8, 4)), size=(8, 8)))"),
        model("x.view(4, 4, 4, 1, 4, 1).expand(4, 4, 4, 2, 4, 2).reshape(4, 4, 8, 8)"),
        std::string("UpSampling2D()\nConv2D(4, 3, padding='same')")}) {
    const Graph graph = graph_of(source, {4, 4, 4, 4});
    const Graph after = with_upsampling_folded(graph);
    const std::vector<bool> constant = constant_nodes(after);
    for (NodeId id = 0; id < after.size(); ++id) {
      if (constant[id] || !after[id].as<op::Conv>()) continue;
      EXPECT_EQ(after[after[id].inputs[0]].shape, (Shape{4, 4, 4, 4})) << source;
    }
    EXPECT_TRUE(same_results(graph, after, 0)) << source;
  }
}

TEST(Upsampling, OtherResizesStay) {
  for (const char* layers :
       {"Upsample(scale_factor=2, mode='bilinear')\nConv2d(4, 4, 3)",
        "Upsample(scale_factor=1.5)\nConv2d(4, 4, 3)", "Upsample(scale_factor=2)\nConv2d(4, 4, 3, stride=2)",
        "Upsample(scale_factor=2)\nConv2d(4, 4, 3, dilation=3)"}) {
    EXPECT_EQ(count<op::Resample>(with_upsampling_folded(graph_of(layers, {1, 4, 6, 6}))), 1) << layers;
  }
}

TEST(Upsampling, APartOfAConcatenationFoldsWhereThatPays) {
  for (const char* parts : {"up, x", "x, x, up"}) {
    const std::string source =
        "class Net(nn.Module):\n  def __init__(self):\n    self.down = nn.Conv2d(8, 256, 1, stride=2)\n"
        "    self.conv = nn.LazyConv2d(8, 3, padding=1)\n"
        "  def forward(self, x):\n    up = F.interpolate(self.down(x), scale_factor=2)\n"
        "    return self.conv(torch.cat([" +
        std::string(parts) + "], 1)).relu()";
    const Graph graph = graph_of(source, {2, 8, 16, 16});
    const Graph after = with_upsampling_folded(graph);
    EXPECT_EQ(count<op::Resample>(after), 0) << parts;
    EXPECT_TRUE(same_results(graph, after, 0)) << parts;
  }
}

TEST(Upsampling, ADecoderStageIsOneLaunchOfFourNinthsTheWork) {
  const Graph graph =
      graph_of("Upsample(scale_factor=2)\nConv2d(128, 128, 3, padding=1)\nSiLU()", {1, 128, 128, 128});
  const Program program = make_program(graph, {.dtype = bf16, .layout = nhwc});
  ASSERT_EQ(program.launches.size(), 1);
  EXPECT_EQ(program.launches[0].region.operation().conv()->window[2], (Axis{4, 2, 1, 1, 1}));
}

TEST(Upsampling, KeepsTheBoundOfF32AndWhereSumsAreNotFinite) {
  const Graph graph =
      graph_of("Upsample(scale_factor=2)\nConv2d(16, 8, 3, padding=1, bias=False)", {1, 16, 9, 10});
  const Program program = make_program(graph, on_device({.layout = nhwc}));
  ASSERT_EQ(program.launches.size(), 1);
  Weights weights = seeded_weights(graph, 1);
  HostTensor x = seeded_tensor({1, 16, 9, 10}, 2);
  x.values[25] = INFINITY;
  x.values[977] = NAN;
  const HostTensor actual = run_guarded(make_engine(program, weights), {&x, 1}).at(0);
  const HostTensor expected = evaluate(graph, {&x, 1}, weights).at(0);

  for (HostTensor* tensor : {&x, &weights.begin()->second}) {
    for (float& value : tensor->values) value = std::abs(value);
  }
  const HostTensor magnitude = evaluate(graph, {&x, 1}, weights).at(0);
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    const float wanted = expected.values[i];
    if (std::isnan(wanted)) {
      ASSERT_TRUE(std::isnan(magnitude.values[i]) ? std::isnan(actual.values[i])
                                                  : !std::isfinite(actual.values[i]));
    } else if (std::isinf(wanted)) {
      ASSERT_EQ(actual.values[i], wanted);
    } else {
      ASSERT_NEAR(actual.values[i], wanted, 0x1p-20 * magnitude.values[i]);
    }
  }
}

TEST(TrimFilters, KeepsTheResultsOfAnyWindow) {
  Dice dice;
  int trimmed = 0;
  const int rounds = Dice::cases(300);
  for (int round = 0; round < rounds; ++round) {
    const Graph graph = random_window_graph(dice, false);
    Costs costs({});
    const Graph after = trim_filters(graph, costs);
    trimmed += after.size() - graph.size();
    ASSERT_TRUE(same_results(graph, after, 0)) << "graph " << round;
  }
  EXPECT_GT(trimmed, rounds / 4);
}

TEST(TrimFilters, ACausalLayerOnOneFrameHasOneTapInTime) {
  const Graph graph = graph_of("ConstantPad3d((1, 1, 1, 1, 2, 0), 0.0)\nConv3d(8, 8, 3)", {1, 8, 1, 6, 6});
  const Program program = make_program(graph, {.layout = nhwc});
  ASSERT_EQ(program.launches.size(), 1);
  EXPECT_EQ(program.launches[0].region.operation().w, (Shape{8, 8, 1, 3, 3}));
  EXPECT_TRUE(matches_reference(graph, {.layout = nhwc}));
}

}  // namespace
}  // namespace convolt::test
