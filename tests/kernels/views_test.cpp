// Inside a network a layer reads a slice of one tensor and writes a part of another.
#include <algorithm>

#include "tests/support/family_checks.hpp"

namespace convolt::test {
namespace {

NodeId add_input(Graph& graph, const Shape& shape) {
  const std::string name = "x" + std::to_string(graph.inputs.size());
  graph.inputs.push_back({name, graph.add({op::Input{}, {}, shape, name})});
  return graph.inputs.back().node;
}

NodeId add_slice(Graph& graph, NodeId whole, int axis, std::int64_t first, const Shape& shape) {
  op::Slice slice{Shape(shape.size(), 0), Shape(shape.size(), 1)};
  slice.start[axis] = first;
  return graph.add({slice, {whole}, shape, "slice"});
}

NodeId add_layer(Graph& graph, const Operation& operation, NodeId x) {
  if (operation.pool()) return graph.add({*operation.pool(), {x}, operation.y, "layer"});
  const NodeId w = graph.add({op::Weight{"w" + std::to_string(x)}, {}, operation.w, "layer"});
  return graph.add({*operation.conv(), {x, w}, operation.y, "layer"});
}

Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

/// The operation reads a slice, adds an operand that is broadcast along some axes, and writes between two
/// neighbours. Those are written first, so a store that strays stays to be seen.
Graph among_neighbours(Dice& dice, const Operation& operation, int axis) {
  const auto margin = [&] { return dice.pick<std::int64_t>({1, 2, 4, 8}); };
  Graph graph;
  const int joined = static_cast<int>(dice.between(1, lesser(std::ssize(operation.y) - 1, 2)));
  const auto neighbour = [&] {
    const Shape shape = with_size(operation.y, joined, margin());
    return graph.add({op::Map{apply(Fn::neg, operand(0))}, {add_input(graph, shape)}, shape, "neighbour"});
  };
  const NodeId before = neighbour();
  const NodeId after = neighbour();

  const std::int64_t first = margin();
  const NodeId whole = add_input(graph, with_size(operation.x, axis, first + operation.x[axis] + margin()));
  Shape addend = operation.y;
  if (dice.chance(0.4)) addend[dice.between(0, 1)] = 1;
  const NodeId other =
      add_slice(graph, add_input(graph, with_size(addend, 1, addend[1] + first)), 1, first, addend);
  const NodeId layer = add_layer(graph, operation, add_slice(graph, whole, axis, first, operation.x));
  const NodeId sum = graph.add({op::Map{operand(0) + operand(1)}, {layer, other}, operation.y, "layer"});

  const std::int64_t size = graph[before].shape[joined] + operation.y[joined] + graph[after].shape[joined];
  graph.outputs.push_back(
      {"y",
       graph.add({op::Concat{joined}, {before, sum, after}, with_size(operation.y, joined, size), "y"})});
  return graph;
}

TEST(Views, EachFamilyReadsASliceAndWritesBetweenNeighbours) {
  Dice dice;
  for (int i = 0; i < Dice::cases(1); ++i) {
    const auto conv = [&](const Shape& x, const Shape& w, const ConvOptions& options) {
      return conv_operation(x, w, options, f16, nchw);
    };
    const struct {
      std::string family;
      Operation operation;
      bool dense = false;  ///< It needs a sample to have no gaps, as in a slice of its outermost axis.
    } cases[] = {
        {"igemm", conv({2, 16, 4, 8}, {16, 16, 1, 1}, {})},
        {"grouped", conv({2, 16, 6, 8}, {16, 4, 3, 3}, {.padding = 1, .groups = 4})},
        {"stem", conv({2, 3, 8, 16}, {16, 3, 3, 3}, {.padding = 1})},
        {"patchify", conv({2, 2, 16}, {16, 2, 8}, {.stride = 8}), true},
        {"linear", conv({2, 8, 2, 4}, {16, 8, 2, 4}, {}), true},
        {"sliced", conv({2, 16, 6, 8}, {16, 16, 3, 3}, {.padding = 1})},
        {"col2im", conv({2, 32, 6, 8}, {32, 3, 4, 4}, {.stride = 2, .transposed = true}), true},
        {"pool", pool_operation({2, 16, 4, 8}, {.output_size = 1}, f16, nchw)},
        {"stencil", conv({2, 16, 6, 8}, {16, 1, 3, 3}, {.padding = 1, .groups = 16})},
        {"toeplitz", conv({2, 8, 6, 16}, {8, 1, 3, 5}, {.padding = {1, 2}, .groups = 8})},
        {"wgmma", conv({2, 16, 6, 8}, {16, 16, 3, 3}, {.padding = 1})},
    };
    for (const auto& [family, operation, dense] : cases) {
      if (family == "wgmma" && device_facts().arch != 90) continue;
      const PlanOptions options{.dtype = family == "toeplitz" ? f16 : dice.pick({f16, f16, f32}),
                                .layout = dice.pick({nchw, nhwc}),
                                .output_layout = dice.pick({nchw, nhwc}),
                                .family = family};
      const int outermost = options.layout == nchw ? 1 : 2;
      const Graph graph = among_neighbours(dice, operation, dense || dice.chance(0.4) ? outermost : 1);
      const Program program = make_program(graph, on_device(options));
      EXPECT_EQ(std::ranges::count(program.launches, family, &Launch::family), 1) << family;
      EXPECT_TRUE(matches_reference(graph, options)) << " by " << family << " in round " << i;
    }
  }
}

// With three channels the two have the same config, and differ only in where their input starts.
TEST(Views, TwinLayersOnDifferentlyAlignedSlices) {
  const Operation operation = conv_operation({1, 3, 32}, {8, 3, 8}, {.stride = 8}, f16, nhwc);
  Graph graph;
  const NodeId whole = add_input(graph, {1, 3, 33});
  for (const int first : {0, 1}) {
    const NodeId y = add_layer(graph, operation, add_slice(graph, whole, 2, first, operation.x));
    graph.outputs.push_back({"y" + std::to_string(first), y});
  }
  for (const char* family : {"stem", "patchify"})
    EXPECT_TRUE(matches_reference(graph, {.dtype = f16, .layout = nhwc, .family = family})) << family;
}

}  // namespace
}  // namespace convolt::test
