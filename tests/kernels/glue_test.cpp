#include "host/summary/trace.hpp"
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

TEST(Glue, ALargeResampleSharesItsTapsBetweenChannels) {
  for (const auto& [layers, layout] : {std::pair{"Upsample(scale_factor=2, mode='bilinear')", nhwc},
                                       {"ConstantPad2d((64, 65, 63, 65), 2.0)", nchw}}) {
    const Graph graph = graph_of(layers, {layout == nhwc ? 4 : 1, layout == nhwc ? 8 : 6, 128, 128});
    const PlanOptions options{.dtype = f16, .layout = layout};
    const Call call = make_program(graph, options).launches.at(0).call;
    EXPECT_LT(call.blocks * call.kernel.threads * (layout == nhwc ? 8 : 1),
              element_count(graph.nodes.back().shape));
    EXPECT_TRUE(matches_reference(graph, options)) << layers;
  }
}

TEST(Glue, PadsAndResizesByARuleWithNoTable) {
  for (const char* layers :
       {"ReflectionPad1d(3)", "CircularPad1d(2)", "Upsample(scale_factor=1.5, mode='linear')",
        "Upsample(scale_factor=4)", "Upsample(scale_factor=1.7)"}) {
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

struct Served {
  std::string family;
  const char* layer;
  Shape input{1, 32, 16, 16};
  bool multiplies_f32 = true;
};

const std::vector<Served> served{{"igemm", "Conv2d(32, 24, 3)"},
                                 {"wgmma", "Conv2d(32, 64, 3)"},
                                 {"grouped", "Conv2d(32, 32, 3, groups=4)"},
                                 {"stem", "Conv2d(3, 16, 3)", {1, 3, 16, 16}},
                                 {"patchify", "Conv2d(3, 16, 8, stride=8)", {1, 3, 16, 16}},
                                 {"linear", "Conv2d(32, 24, 1)", {1, 32, 1, 1}},
                                 {"sliced", "Conv2d(32, 24, 3)"},
                                 {"col2im", "ConvTranspose2d(32, 3, 4, 2)"},
                                 {"pool", "AvgPool2d(2)"},
                                 {"stencil", "Conv2d(32, 32, 3, groups=32)"},
                                 {"toeplitz", "Conv2d(32, 32, 7, groups=32)", {1, 32, 16, 16}, false}};

/// Runs the family's layer between two Maps under f16, where it must read `from` and write `to`.
void expect_mixed_types(const Served& each, const op::Map& before, const std::vector<op::Map>& after,
                        Storage from, Storage to) {
  const Operation operation = only_operation(graph_of(each.layer, each.input), f16, nchw);
  Graph graph;
  graph.inputs = {{"x", graph.add({op::Input{}, {}, operation.x})}};
  std::vector inputs{graph.add({before, {0}, operation.x})};
  if (operation.conv()) inputs.push_back(graph.add({op::Weight{"w"}, {}, operation.w}));
  NodeId y =
      graph.add({std::visit([](const auto& kind) { return Op{kind}; }, operation.op), inputs, operation.y});
  for (const op::Map& map : after) y = graph.add({map, {y}, operation.y});
  graph.outputs = {{"y", y}};
  for (const Layout layout : {nchw, nhwc}) {
    SCOPED_TRACE(each.family + " " + std::string(to_string(layout)));
    const PlanOptions options{.dtype = f16, .layout = layout, .family = each.family};
    const std::vector<Launch> launches = make_program(graph, on_device(options)).launches;
    const auto launch = std::ranges::find(launches, each.family, &Launch::family);
    ASSERT_NE(launch, launches.end());
    EXPECT_EQ(std::pair(launch->region.x().type, launch->region.y().type), std::pair(from, to));
    EXPECT_TRUE(matches_reference(graph, options));
  }
}

TEST(Glue, EveryFamilyWritesSquaresInF32AndTheRootsOfTheirSumsInF16) {
  const Expression x = operand(0);
  const op::Map square{x * x};
  for (const Served& each : served) {
    expect_mixed_types(each, {-x}, {square, {x - apply(Fn::max_over, x), {1}}}, Storage::f16, Storage::f32);
    if (each.multiplies_f32)
      expect_mixed_types(each, square, {{apply(Fn::sqrt, apply(Fn::abs, x))}}, Storage::f32, Storage::f16);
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
