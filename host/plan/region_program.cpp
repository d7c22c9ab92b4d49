#include "host/families/glue.hpp"
#include "host/io/strided.hpp"
#include "host/plan/program.hpp"

namespace convolt {

Program make_program(const Region& region, Call call, const DeviceFacts& device) {
  Program program{.graph = to_graph(region.operation),
                  .device = device,
                  .arena = {.bytes = call.workspace_bytes},
                  .counters = call.counters};
  const auto add = [&](Buffer buffer) {
    program.buffers.push_back(buffer);
    return Address{static_cast<BufferId>(program.buffers.size()) - 1};
  };
  Launch launch;
  launch.x = add({Buffer::Kind::input});
  launch.y = add({Buffer::Kind::output});
  for (int i = 1; i <= std::ssize(region.operands); ++i)
    launch.operands.push_back(add({Buffer::Kind::input, i}));
  if (call.workspace_bytes > 0) launch.workspace = add({Buffer::Kind::arena, 0, call.workspace_bytes});
  if (call.packing) {
    const Shape& shape = region.operation.w;
    const NodeId filter = program.graph[program.graph.outputs[0].node].inputs[1];
    launch.w = add({Buffer::Kind::packed, 0, packed_bytes(*call.packing)});
    program.setup.push_back(
        {.call = pack_call(*call.packing, *region.operation.conv(), {shape, strides_of(shape)}),
         .y = launch.w,
         .x = add({Buffer::Kind::constant, filter, element_count(shape) * bytes_of(Storage::f32)})});
  }
  launch.call = std::move(call);
  program.launches.push_back(std::move(launch));
  return program;
}

}  // namespace convolt
