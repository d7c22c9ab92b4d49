#include <algorithm>

#include "cuda/kernels/map/config.hpp"
#include "host/base/error.hpp"
#include "host/families/glue.hpp"
#include "host/families/problem.hpp"
#include "host/families/space.hpp"

namespace convolt {
namespace {

constexpr int threads = 256;
constexpr int reduced = 1;

/// More lanes to a row while the GPU has room for them, and at least enough for coalesced loads.
Teams teams_for(Offset rows, Offset columns, Offset neighbours, const DeviceFacts& device) {
  const int spacing = next_power_of_two(static_cast<int>(lesser(neighbours, 8)));
  const Offset room = Offset{device.multiprocessors} * device.threads_per_multiprocessor / 2;
  int lanes = 1;
  while (lanes * spacing < threads && 2 * lanes <= columns &&
         (lanes * rows < room || (neighbours == 1 && lanes < warp_size)))
    lanes *= 2;
  return {threads, lanes, lanes == 1 ? 1 : spacing};
}

}  // namespace

Call map_call(const Region& region, const DeviceFacts& device) {
  const auto& map = std::get<op::Map>(region.operators.at(0).op);
  const View& y = region.y();
  const std::vector<View> operands = region.operands();
  if (operands.size() > max_operands) {
    throw input_error("an element-wise expression has {} operands, and the GPU kernels take at most {}",
                      operands.size(), max_operands);
  }
  std::vector<Shape> shapes(operands.size());
  std::ranges::transform(operands, shapes.begin(), &View::shape);
  const Shape shape = common_shape(y.shape, shapes);
  std::vector<View> tensors{y.broadcast_to(shape)};
  for (const View& view : operands) tensors.push_back(view.broadcast_to(shape));
  std::vector<int> roles(shape.size());
  for (const int axis : map.axes) roles[axis] = shape[axis] == 1 ? 0 : reduced;

  // Stores set the order, unless a reduction leaves few of them.
  const auto moving_axes = [](const View& view) { return view.rank() - std::ranges::count(view.strides, 0); };
  const auto lead = static_cast<int>(std::ranges::max_element(tensors, {}, moving_axes) - tensors.begin());
  Space space(std::move(tensors), roles, lead);
  const bool vector_is_reduced = space.axes.back().role == reduced;
  int kept = static_cast<int>(
      std::ranges::stable_partition(space.axes, [](const Space::Axis& axis) { return axis.role != reduced; })
          .begin() -
      space.axes.begin());
  space.set_vector((vector_is_reduced ? space.rank() : kept) - 1, chunk_elements(y.type));
  if (kept == space.rank()) {
    space.interleave_transposed();
    kept = space.rank();
  }

  MapArgs args{.rows = space.vectors(0, kept), .columns = space.vectors(kept, space.rank())};
  space.write_sizes(args.sizes);
  MapConfig config{.space = space.config(),
                   .kept = kept,
                   .teams = teams_for(args.rows, args.columns,
                                      vector_is_reduced ? 1 : space.vectors(kept - 1, kept), device),
                   .expression = to_static(map.expression),
                   .y = space.tensor(0, args.y),
                   .operand_count = static_cast<int>(operands.size())};
  for (int i = 0; i < config.operand_count; ++i) config.operands[i] = space.tensor(i + 1, args.operands[i]);
  return make_call("map", "Map", config, args, ceil_div(args.rows, config.teams.per_block()));
}

}  // namespace convolt
