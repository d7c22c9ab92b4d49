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
