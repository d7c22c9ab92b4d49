#include "host/plan/program.hpp"

#include <algorithm>
#include <bit>

#include "host/base/error.hpp"
#include "host/families/family.hpp"
#include "host/graph/typing.hpp"
#include "host/plan/arena.hpp"
#include "host/plan/lower.hpp"
#include "host/plan/rewrites.hpp"
#include "host/plan/size_class.hpp"

namespace convolt {
namespace {

/// An input or output whose channel axis is where `model_order` says.
View port_view(const Shape& shape, DType dtype, Layout model_order, Layout layout,
               const PlanOptions& options) {
  const int rank = static_cast<int>(shape.size());
  std::vector<int> order = axis_order(rank, layout == model_order ? nchw : nhwc);
  if (model_order == nhwc) order = inverse_order(order);
  const int alignment = options.alignment;
  if (!std::has_single_bit(static_cast<unsigned>(alignment)) || alignment < element_bytes(dtype)) {
    throw input_error("the alignment must be a power of two and at least an element's {} bytes, not {}",
                      element_bytes(dtype), alignment);
  }
  return {shape, dense_strides(shape, order), stored_as(dtype), lesser(alignment, chunk_bytes)};
}

std::vector<View> port_views(const Graph& graph, const std::vector<Graph::Port>& ports, Layout layout,
                             const PlanOptions& options) {
  std::vector<View> views;
  views.reserve(ports.size());
  for (const Graph::Port& port : ports)
    views.push_back(
        port_view(graph[port.node].shape, port.type_under(options.dtype), graph.axis_order, layout, options));
  return views;
}

std::vector<Port> ports_of(const std::vector<Graph::Port>& ports, std::span<const View> views, DType dtype) {
  std::vector<Port> result;
  result.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i)
    result.push_back({{views[i].shape, ports[i].type_under(dtype), views[i].strides}, ports[i].name});
  return result;
}

}  // namespace

void lay_out_arena(Program& program) {
  std::vector<ArenaBlock> blocks;
  std::vector<int> block_of(program.buffers.size(), -1);
  for (int time = 0; time < std::ssize(program.launches); ++time) {
    const Launch& launch = program.launches[time];
    for_each_address(launch, [&](const Address& address) {
      const Buffer& buffer = program.buffers[address.buffer];
      if (buffer.kind != Buffer::Kind::arena) return;
      int& block = block_of[address.buffer];
      if (block < 0) {
        block = static_cast<int>(blocks.size());
        blocks.push_back(
            {launch.layer + (&address == &launch.workspace ? " (workspace)" : ""), buffer.bytes, time});
      }
      blocks[block].last = time;
    });
  }
  program.arena = pack_arena(std::move(blocks));
  for (std::size_t id = 0; id < block_of.size(); ++id) {
    if (block_of[id] >= 0) program.buffers[id].offset = program.arena.blocks[block_of[id]].offset;
  }
}

DeviceFacts device_of(const PlanOptions& options) {
  return options.device ? *options.device : typical_device("sm_90");
}

Chooser by_name(std::string name) {
  return [name = std::move(name)](const Problem&, const Candidates& candidates) {
    return Chosen{find_candidate(candidates, name)};
  };
}

std::vector<Address> Launch::addresses() const {
  std::vector<Address> all;
  for_each_address(*this, [&](const Address& address) { all.push_back(address); });
  return all;
}

Layout input_layout(std::span<const View> inputs) {
  return !inputs.empty() && inputs[0].rank() > 2 && layer_layout(inputs[0]) == nhwc ? nhwc : nchw;
}

Layout input_layout(const Graph& graph, const PlanOptions& options) {
  return input_layout(port_views(graph, graph.inputs, options.layout.value_or(graph.axis_order), options));
}

Program make_program(const Graph& graph, std::span<const View> inputs, std::span<const View> outputs,
                     const PlanOptions& options, const Chooser& choose, const SizeClass* sizes) {
  require_family(options.family);
  Costs costs(options, sizes ? &sizes->precedents() : nullptr);
  Program program{.graph = rewrite(assign_types(graph, options.dtype), input_layout(inputs), costs),
                  .device = device_of(options),
                  .alignment = lesser(options.alignment, chunk_bytes),
                  .inputs = ports_of(graph.inputs, inputs, options.dtype),
                  .outputs = ports_of(graph.outputs, outputs, options.dtype)};
  Placements placements = place(program.graph, inputs, outputs);
  if (sizes) placements.spread(program.graph, sizes->spreads_of(program.graph));
  lower(program, placements, {options, choose, sizes});
  return program;
}

Program make_program(const Graph& graph, const PlanOptions& options, const Chooser& choose,
                     const SizeClass* sizes) {
  const Layout layout = options.layout.value_or(graph.axis_order);
  return make_program(graph, port_views(graph, graph.inputs, layout, options),
                      port_views(graph, graph.outputs, options.output_layout.value_or(layout), options),
                      options, choose, sizes);
}

Program make_program(const Operation& operation, PlanOptions options, const Chooser& choose) {
  options.dtype = operation.dtype;
  options.layout = operation.x_layout;
  options.output_layout = operation.y_layout;
  return make_program(to_graph(operation), options, choose);
}

Program make_program(const Operation& operation, PlanOptions options, const std::string& candidate) {
  // Naming a candidate asks for its family by name.
  if (!candidate.empty()) options.family = candidate.substr(0, candidate.find(' '));
  return make_program(operation, std::move(options), by_name(candidate));
}

std::vector<Ranked> ranked_candidates(const Operation& operation, const PlanOptions& options) {
  require_family(options.family);
  std::vector<Ranked> ranked;
  if (element_count(operation.y) == 0) return ranked;
  const Problem problem(region_of(operation, options.alignment));
  for (const Candidate& candidate : candidates_for(problem, device_of(options), options.family))
    ranked.push_back({candidate.name(), candidate.family, candidate.cost});
  return ranked;
}

std::vector<std::string> candidate_names(const Operation& operation, const PlanOptions& options) {
  std::vector<std::string> names;
  for (Ranked& each : ranked_candidates(operation, options)) names.push_back(std::move(each.name));
  return names;
}

}  // namespace convolt
