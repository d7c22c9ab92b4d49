#include <algorithm>

#include "host/plan/rewrites.hpp"
#include "tests/plan/graphs.hpp"
#include "tests/support/host_executor.hpp"

namespace convolt::test {
namespace {

/// A model of the 1x1 convolutions `a`, `b` and `c` and the 3x3 one `wide`, each to 16 channels.
Graph model_with(const std::string& forward, const std::vector<Shape>& inputs,
                 const std::string& names = "x") {
  const std::string conv = "nn.LazyConv" + std::to_string(inputs[0].size() - 2) + "d(16, ";
  std::string source = "class Net(nn.Module):\n  def __init__(self):\n    self.wide = " + conv + "3)\n";
  for (const char* name : {"a", "b", "c"}) source += "    self." + std::string(name) + " = " + conv + "1)\n";
  return trace(parse_layers(source + "  def forward(self, " + names + "):\n    " + forward), inputs).graph;
}

/// Checks the results of a plan, and gives the bytes that its launches write between convolutions.
Offset copied_bytes(const Graph& graph, const PlanOptions& options = {.layout = nhwc}) {
  const Program program = make_program(graph, options);
  std::vector<HostTensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Graph::Port& port : graph.inputs)
    inputs.push_back(seeded_tensor(graph[port.node].shape, port.node));
  const Weights weights = seeded_weights(graph, 1);
  const std::vector<HostTensor> expected = evaluate(graph, inputs, weights, options.dtype);
  const std::vector<HostTensor> actual = run_on_host(program, weights, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(actual[i], expected[i], options.dtype == f32 ? 1e-6 : 4e-3)) << "output " << i;

  Offset bytes = 0;
  for (const Launch& launch : program.launches) {
    if (!launch.region.is_layer())
      bytes += element_count(launch.region.y().shape) * bytes_of(launch.region.y().type);
  }
  return bytes;
}

const Shape image{2, 16, 6, 8};
constexpr Offset image_bytes = 2 * 16 * 6 * 8 * 4;

TEST(Copies, HalvesOfASplitJoinAConcatenationWhereTheyLie) {
  EXPECT_EQ(copied_bytes(model_with(
                "p, q = self.a(x).chunk(2, 1); return self.c(torch.cat([p, q, self.b(q)], 1))", {image})),
            0);
  EXPECT_EQ(
      copied_bytes(model_with("p, q = self.a(x).chunk(2, 1); return self.c(torch.cat([q, p], 1))", {image})),
      image_bytes);
}

TEST(Copies, AnActivationOfAConcatenationJoinsEachPartsEpilogue) {
  EXPECT_EQ(copied_bytes(model_with("return self.c(F.silu(torch.cat([self.a(x), self.b(x)], 1)))", {image})),
            0);
  const Graph normed = graph_of(
      "class Net(nn.Module):\n  def __init__(self):\n    self.a = nn.Conv2d(16, 8, 1)\n"
      "    self.b = nn.Conv2d(16, 3, 1)\n    self.norm = nn.BatchNorm2d(11)\n"
      "  def forward(self, x):\n    return self.norm(torch.cat([self.a(x), self.b(x)], 1))",
      image);
  EXPECT_EQ(copied_bytes(normed), 0);
}

TEST(Copies, AResidualIsRecoveredFromItsLeakyRelu) {
  const auto unit = [](const std::string& slope, const std::string& residual) {
    return model_with("y = self.a(x); return self.b(F.leaky_relu(y, " + slope + ")) " + residual, {image});
  };
  EXPECT_EQ(copied_bytes(unit("0.1", "+ y")), 0);
  EXPECT_EQ(copied_bytes(unit("0.1", "+ y"), {.dtype = f16, .layout = nhwc, .family = "igemm"}), 0);
  // This family has no prologue to take the activation in.
  EXPECT_EQ(copied_bytes(unit("0.01", "+ y"), {.dtype = f16, .layout = nhwc, .family = "igemm"}),
            image_bytes / 2);
  EXPECT_EQ(copied_bytes(unit("0.0", "+ y")), image_bytes);
  EXPECT_EQ(copied_bytes(unit("-0.5", "+ y")), image_bytes);
  EXPECT_EQ(copied_bytes(unit("0.1", "* y")), image_bytes);
}

TEST(Copies, CachedFramesMoveOnceOnTheWayInAndOnceOnTheWayOut) {
  const Shape frames{1, 16, 2, 6, 8};
  const Graph graph = model_with("y = self.a(x).relu(); return self.wide(torch.cat([cache, y], 2)), y",
                                 {frames, frames}, "x, cache");
  // Another family might copy the first layer's input too.
  const PlanOptions options{.family = "igemm"};
  EXPECT_EQ(copied_bytes(graph, options), 2 * element_count(frames) * 4);
  const Program program = make_program(graph, options);
  EXPECT_EQ(program.launches.back().region.operation().x_layout, nhwc);
}

TEST(Copies, OnlyTheBorderOfALargePadIsCopied) {
  for (const char* mode : {"'reflect'", "'replicate'", "'circular'", "value=2.0"}) {
    const std::string how = (mode[0] == '\'' ? "mode=" : "") + std::string(mode);
    const PlanOptions options = with_slow_memory({.layout = nhwc});
    const Graph line =
        model_with("return self.wide(F.pad(self.a(x).relu(), (3, 1), " + how + "))", {{2, 16, 40}});
    EXPECT_EQ(copied_bytes(line, options), 2 * 16 * (3 + 1) * 4) << mode;
    // The softmax writes the inside, so each element of the padded tensor is written once.
    const Graph plane =
        model_with("return self.wide(F.pad(self.a(x).softmax(1), (1, 1, 1, 0), " + how + "))", {image});
    EXPECT_EQ(copied_bytes(plane, options), 2 * 16 * 7 * 10 * 4) << mode;
    EXPECT_EQ(make_program(plane, {.layout = nhwc}).launches.size(), 4) << mode;
  }
}

TEST(Copies, AMapWritesTheOrderThatItsReaderNeeds) {
  EXPECT_EQ(
      copied_bytes(model_with("return self.a(x.softmax(3).transpose(1, 2).reshape(2, 96, 8, 1))", {image}),
                   {.family = "igemm"}),
      image_bytes);
  const Program program = make_program(model_with("return self.a(x.relu())", {image}), {});
  EXPECT_EQ(program.launches.back().region.operation().x_layout, nhwc);
}

TEST(Copies, APixelShuffleMovesWholeRunsOfChannels) {
  const Graph graph = graph_of("Conv2d(16, 32, 1)\nPixelShuffle(2)\nPReLU()\nConv2d(8, 8, 3)", image);
  EXPECT_EQ(copied_bytes(graph), 2 * image_bytes);
  const Program program = make_program(graph, {.layout = nhwc});
  for (const Slot& slot : program.launches.at(1).region.slots) EXPECT_EQ(slot.view.strides[1], 1);
  // Along one axis the phases are already where they belong.
  EXPECT_EQ(copied_bytes(model_with(
                "y = self.a(x).view(2, 8, 2, 5).permute(0, 1, 3, 2); return self.b(y.reshape(2, 8, 10))",
                {{2, 16, 5}})),
            0);
}

TEST(Copies, ALayerChangesTheLayoutForTheResizeOrSoftmaxAfterIt) {
  for (const char* last : {"Upsample(scale_factor=4, mode='bilinear')", "Softmax(dim=1)"}) {
    const Graph graph = graph_of(std::string("Conv2d(16, 5, 1)\n") + last, image);
    EXPECT_EQ(make_program(graph, {}).launches.front().region.operation().y_layout, nchw) << last;
    EXPECT_GT(copied_bytes(graph, {}), 0);
  }
}

TEST(Copies, ACheapStepIsRepeatedInEachReader) {
  EXPECT_EQ(copied_bytes(model_with("y = x * 2 + 1; return y.relu(), y.tanh()", {image})), 2 * image_bytes);
  EXPECT_EQ(copied_bytes(model_with("y = x.exp(); return y.relu(), y.tanh()", {image})), 3 * image_bytes);
}

TEST(Copies, AnExpectationUnderASoftmaxIsOneLaunch) {
  const Graph graph = graph_of("Softmax(dim=1)\nConv2d(16, 1, 1)", image);
  for (const DType dtype : {f32, f16})
    EXPECT_EQ(copied_bytes(graph, {.dtype = dtype}), 2 * 6 * 8 * element_bytes(dtype));
}

}  // namespace
}  // namespace convolt::test
