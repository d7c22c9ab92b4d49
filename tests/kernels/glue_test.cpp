#include "host/shape/trace.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

Graph graph_of(std::string_view layers, const Shape& input) {
  return trace(parse_layers(layers), {input}).graph;
}

TEST(Glue, ReducesAlongAnyAxisInEitherLayout) {
  for (const Shape& shape : {Shape{2, 24, 40}, Shape{1, 3, 5000}, Shape{3, 1001, 1}}) {
    for (const char* layers : {"Softmax(dim=1)", "LogSoftmax(dim=2)"}) {
      for (const Layout layout : {nchw, nhwc}) {
        EXPECT_TRUE(matches_reference(graph_of(layers, shape), {.layout = layout}, 1e-6))
            << layers << " of " << to_string(shape);
      }
    }
  }
}

TEST(Glue, ResamplesInEachTypeAndLayout) {
  for (const char* layers : {"ReflectionPad2d((1, 3, 2, 0))", "Upsample(scale_factor=2, mode='bilinear')"}) {
    for (const auto& [dtype, layout] : {std::pair{f16, nchw}, {bf16, nhwc}, {f32, nhwc}}) {
      EXPECT_TRUE(matches_reference(graph_of(layers, {2, 8, 5, 12}), {.dtype = dtype, .layout = layout}))
          << layers;
    }
  }
}

TEST(Glue, PadsAndResizesByARuleWithNoTable) {
  for (const char* layers : {"ReflectionPad1d(3)", "CircularPad1d(2)",
                             "Upsample(scale_factor=1.5, mode='linear')", "Upsample(scale_factor=4)"}) {
    for (const std::int64_t length : {14'000'000LL, 1LL << 32}) {
      const Program program = make_program(graph_of(layers, {1, 1, length}), {});
      EXPECT_TRUE(program.launches.at(0).call.table.empty()) << layers;
      EXPECT_EQ(program.buffers.size(), 2) << layers;
    }
    EXPECT_TRUE(matches_reference(graph_of(layers, {1, 2, 20'000}), {}, 1e-6)) << layers;
  }
}

// Output times input passes 2^31 here, though both are short.
TEST(Glue, ResizesByARatioOfLargeNumbers) {
  const Graph graph = graph_of("Upsample(size=60013, mode='linear')", {1, 1, 50021});
  EXPECT_TRUE(matches_reference(graph, {}, 1e-6));
}

TEST(Glue, ReducesOverAnAxisThatAnExpansionMade) {
  for (const Shape& from : {Shape{2, 1, 8}, Shape{8}}) {
    Graph graph;
    const NodeId x = graph.add({op::Input{}, {}, from, "x"});
    const NodeId spread = graph.add({op::Map{apply(Fn::abs, operand(0))}, {x}, {2, 5, 8}});
    graph.inputs = {{"x", x}};
    graph.outputs = {
        {"y", graph.add({op::Map{apply(Fn::sum_over, operand(0)), {0, 1}}, {spread}, {1, 1, 8}})}};
    EXPECT_TRUE(matches_reference(graph, {})) << to_string(from);
  }
}

// Squares are kept in f32, so a layer whose epilogue makes them writes that.
TEST(Glue, EveryFamilyWritesAnotherTypeThanItReads) {
  const std::vector<std::pair<const char*, const char*>> layers{{"igemm", "Conv2d(32, 24, 3)"},
                                                                {"wgmma", "Conv2d(32, 64, 3)"},
                                                                {"grouped", "Conv2d(32, 32, 3, groups=4)"},
                                                                {"stem", "Conv2d(3, 16, 3)"},
                                                                {"patchify", "Conv2d(3, 16, 8, stride=8)"},
                                                                {"linear", "Conv2d(32, 24, 1)"},
                                                                {"pool", "AvgPool2d(2)"},
                                                                {"stencil", "Conv2d(32, 32, 3, groups=32)"},
                                                                {"toeplitz", "Conv2d(32, 32, 7, groups=32)"}};
  for (const auto& [family, layer] : layers) {
    const std::string_view name = family;
    const std::int64_t side = name == "linear" ? 1 : 16;
    const Shape shape{1, name == "stem" || name == "patchify" ? 3 : 32, side, side};
    for (const Layout layout : {nchw, nhwc}) {
      Graph graph = graph_of(layer, shape);
      NodeId& y = graph.outputs[0].node;
      const Shape result = graph[y].shape;
      const NodeId squares = graph.add({op::Map{operand(0) * operand(0)}, {y}, result});
      y = graph.add({op::Map{operand(0) - apply(Fn::max_over, operand(0)), {1}}, {squares}, result});
      const PlanOptions options{.dtype = f16, .layout = layout, .family = family};
      const Program program = make_program(graph, on_device(options));
      EXPECT_EQ(program.launches.front().y.view.type, Storage::f32) << family;
      EXPECT_EQ(program.launches.front().family(), family) << to_string(layout);
      EXPECT_TRUE(matches_reference(graph, options)) << family << " " << to_string(layout);
    }
  }
}

// At memory speed, each sector is asked for once and each store fills its sector.
TEST(Glue, MovesWholeSectorsEvenWhenItTransposes) {
  SKIP_ON_HARDWARE();
  const Shape shape{2, 64, 16, 16};
  const auto sectors = static_cast<std::uint64_t>(element_count(shape) * 2 / 32);
  for (const auto& [from, to] : {std::pair{nchw, nchw}, {nchw, nhwc}, {nhwc, nchw}}) {
    const PlanOptions options{.dtype = f16, .layout = from, .output_layout = to};
    const Graph graph = graph_of("ReLU()", shape);
    EXPECT_TRUE(matches_reference(graph, options));
    const sim::Counters counters = count_run(make_program(graph, on_device(options)));
    EXPECT_EQ(counters.load_sectors, sectors);
    EXPECT_EQ(counters.store_sectors, sectors);
  }
}

}  // namespace
}  // namespace convolt::test
