#include "host/graph/operation.hpp"

#include <fmt/core.h>

namespace convolt {
namespace {

std::string describe(const Window& window) {
  const auto each = [&](std::int64_t Axis::* field) {
    return to_string(Shape{window[0].*field, window[1].*field, window[2].*field});
  };
  return fmt::format("kernel {} stride {} dilation {} pad {}+{}", each(&Axis::kernel), each(&Axis::stride),
                     each(&Axis::dilation), each(&Axis::pad_begin), each(&Axis::pad_end));
}

std::string describe(const op::Conv& conv) {
  return fmt::format("{} {} groups {}", conv.transposed ? "conv_transpose" : "conv", describe(conv.window),
                     conv.groups);
}

std::string describe(const op::Pool& pool) {
  constexpr std::array names{"max_pool", "avg_pool", "avg_pool_with_padding"};
  return fmt::format("{} {}{}", names.at(static_cast<std::size_t>(pool.mode)),
                     pool.adaptive ? "adaptive" : describe(pool.window),
                     pool.divisor == 0 ? "" : fmt::format(" divisor {}", pool.divisor));
}

}  // namespace

Operation operation_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const Shape& x = graph[node.inputs[0]].shape;
  if (const auto* pool = node.as<op::Pool>()) return {.op = *pool, .x = x, .y = node.shape};
  return {.op = std::get<op::Conv>(node.op), .x = x, .w = graph[node.inputs[1]].shape, .y = node.shape};
}

Operation only_operation(const Graph& graph, DType dtype, Layout layout) {
  NodeId id = 0;
  while (!graph[id].as<op::Conv>() && !graph[id].as<op::Pool>()) ++id;
  return operation_of(graph, id).in(dtype, layout);
}

Graph to_graph(const Operation& operation) {
  Graph graph;
  std::vector inputs{graph.add({op::Input{}, {}, operation.x, "x"})};
  if (operation.conv()) inputs.push_back(graph.add({op::Weight{"w"}, {}, operation.w, "w"}));
  const Op op = std::visit([](const auto& kind) { return Op{kind}; }, operation.op);
  graph.inputs = {{"x", inputs[0]}};
  graph.outputs = {{"y", graph.add({op, inputs, operation.y, "y"})}};
  return graph;
}

std::string to_string(const Operation& operation) {
  return fmt::format("{} {} {} {} -> {} {}",
                     std::visit([](const auto& op) { return describe(op); }, operation.op),
                     to_string(operation.dtype), to_string(operation.x), to_string(operation.x_layout),
                     to_string(operation.y), to_string(operation.y_layout));
}

}  // namespace convolt
