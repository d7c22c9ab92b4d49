#include "host/families/glue.hpp"
#include "host/families/input_copy.hpp"
#include "host/io/strided.hpp"
#include "host/plan/program.hpp"

namespace convolt {

Program make_program(const Region& region, Call call, const DeviceFacts& device) {
  Program program{.graph = to_graph(region.operation()),
                  .device = device,
                  .buffers = {{Buffer::Kind::input}, {Buffer::Kind::output}},
                  .arena = {.bytes = call.workspace_bytes},
                  .counters = call.counters};
  const auto add = [&](Buffer buffer) {
    program.buffers.push_back(buffer);
    return Address{static_cast<BufferId>(program.buffers.size()) - 1};
  };
  Launch launch{.region = region};
  int operands = 0;
  for (const Slot& slot : region.slots) {
    launch.slots.push_back(slot.role == Role::operand ? add({Buffer::Kind::input, ++operands})
                                                      : Address{slot.role == Role::output ? 1 : 0});
  }
  if (call.workspace_bytes > 0) launch.workspace = add({Buffer::Kind::arena, 0, call.workspace_bytes});
  if (const auto& copy = call.input_copy) {
    const View& x = copy->region.x();
    const Buffer buffer{Buffer::Kind::arena, 0, x.span() * bytes_of(x.type),
                        round_up(call.workspace_bytes, arena_alignment)};
    program.arena.bytes = buffer.offset + buffer.bytes;
    launch.region = copy->region;
    const Address to = launch.slots[region.find(Role::input)] = add(buffer);
    program.launches.push_back(
        {.region = copy->copy(), .call = map_call(copy->copy(), device), .slots = {to, {0}}});
  }
  if (call.packing) {
    const op::PackWeights pack{*region.operators[0].as<op::Conv>(), *call.packing};
    const std::size_t slot = region.find(Role::weights);
    const View& packed = region.slots[slot].view;
    const View w{packed.shape, strides_of(packed.shape)};
    const NodeId weight = program.graph[program.graph.outputs[0].node].inputs[1];
    launch.slots[slot] = add({Buffer::Kind::packed, 0, packed_bytes(pack.layout)});
    program.setup.push_back(
        {.region = {{{pack, w.shape}}, {{Role::output, packed, true}, {Role::input, w, true}}},
         .call = pack_call(pack.layout, pack.conv, w),
         .slots = {launch.slots[slot], add({Buffer::Kind::constant, weight, w.span() * bytes_of(w.type)})}});
  }
  launch.call = std::move(call);
  program.launches.push_back(std::move(launch));
  return program;
}

}  // namespace convolt
