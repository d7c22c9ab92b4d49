#include "host/plan/builder.hpp"

#include "host/families/glue.hpp"

namespace convolt {
namespace {

Offset dense_bytes(const View& view) { return element_count(view.shape) * bytes_of(view.type); }

}  // namespace

ProgramBuilder::ProgramBuilder(Program& built, const Placements& placements) : program(built) {
  const Graph& graph = program.graph;
  for (NodeId id = 0; id < graph.size(); ++id) {
    add_buffer(placements.constant[id] ? Buffer::Kind::constant : Buffer::Kind::arena,
               dense_bytes(placements.of_node[id].view), id);
  }
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    Buffer& buffer = program.buffers[graph.inputs[i].node];
    buffer = {Buffer::Kind::input, i, buffer.bytes};
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    add_buffer(Buffer::Kind::output, dense_bytes(placements.of_output[i].view), i);
}

BufferId ProgramBuilder::add_buffer(Buffer::Kind kind, Offset bytes, std::size_t index) {
  program.buffers.push_back({kind, static_cast<int>(index), bytes});
  return static_cast<BufferId>(program.buffers.size()) - 1;
}

Placement ProgramBuilder::temporary(const Shape& shape, std::span<const int> order, Storage type,
                                    Spreads spreads) {
  const View view{shape, dense_strides(shape, order), type, chunk_bytes, std::move(spreads)};
  return {add_buffer(Buffer::Kind::arena, dense_bytes(view)), 0, view};
}

void ProgramBuilder::bind(Launch& launch, Role role, const Placement& place) const {
  const Buffer::Kind kind = program.buffers[place.buffer].kind;
  launch.region.slots.push_back(
      {role, place.view, kind == Buffer::Kind::constant || kind == Buffer::Kind::packed});
  launch.slots.push_back({place.buffer, place.offset * bytes_of(place.view.type)});
}

void ProgramBuilder::add(Launch launch) {
  const Call& call = launch.call;
  if (!call.table.empty())
    launch.table = {add_buffer(Buffer::Kind::table, std::ssize(call.table), program.launches.size())};
  if (call.workspace_bytes > 0) launch.workspace = {add_buffer(Buffer::Kind::arena, call.workspace_bytes)};
  program.counters = std::max(program.counters, call.counters);
  program.launches.push_back(std::move(launch));
}

Launch ProgramBuilder::map(Region::Operator map, const Placement& y,
                           std::span<const Placement> operands) const {
  Launch launch = start(std::move(map));
  bind(launch, Role::output, y);
  for (const Placement& place : operands) bind(launch, Role::operand, place);
  return launch;
}

void ProgramBuilder::add_map(Launch launch) {
  launch.call = map_call(launch.region, device());
  add(std::move(launch));
}

void ProgramBuilder::copy(Placement to, const Placement& from) {
  to.view.spreads = from.view.spreads;
  if (element_count(to.view.shape) > 0 && !to.coincides(from))
    add_map(map({op::Map{operand(0)}, to.view.shape}, to, {&from, 1}));
}

}  // namespace convolt
