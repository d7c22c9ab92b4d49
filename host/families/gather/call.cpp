#include <algorithm>
#include <cmath>

#include "cuda/kernels/gather/config.hpp"
#include "host/families/glue.hpp"
#include "host/families/space.hpp"

namespace convolt {

Call gather_call(const Region& region) {
  const auto& gather = std::get<op::Gather>(region.operators.at(0).op);
  const View& y = region.y();
  const int count = static_cast<int>(gather.axes.size());
  std::vector<View> tensors{y, region.x()};
  for (const View& coordinates : region.operands()) tensors.push_back(coordinates.broadcast_to(y.shape));
  // A gathered axis has a role of its own, so that it never merges.
  std::vector<int> roles(y.rank());
  for (int i = 0; i < count; ++i) roles[gather.axes[i].axis] = i + 1;
  Space space(std::move(tensors), roles, 0);

  // A vector runs along the innermost axis that shares its taps. If that is not contiguous, as the channels
  // of a channels-first warp are not, neighbouring threads still follow the axis that is.
  space.set_vector(space.rank() - 1, 1);
  for (int axis = 0; axis < space.rank(); ++axis) {
    const auto& [size, role, strides, spread] = space.axes[axis];
    if (role == 0 && space.axes[axis].grain() % 2 == 0 &&
        std::count(strides.begin() + 2, strides.end(), 0) == count)
      space.set_vector(axis, axis == space.rank() - 1 ? chunk_elements(y.type) : 4);
  }

  GatherArgs args{.vectors = space.vectors(0, space.rank()),
                  .cubic_a = gather.cubic_a,
                  .outside = gather.mode == Interpolation::index ? NAN : 0};
  space.write_sizes(args.sizes);
  GatherConfig config{.space = space.config(),
                      .x = space.tensor(1, args.x),
                      .y = space.tensor(0, args.y),
                      .mode = gather.mode,
                      .border = gather.border,
                      .count = count};
  for (int i = 0; i < count; ++i) {
    const auto& [axis, scale, shift] = gather.axes[i];
    config.axes[i] =
        static_cast<int>(std::ranges::find(space.axes, i + 1, &Space::Axis::role) - space.axes.begin());
    args.axes[i] = {.scale = scale, .shift = shift, .length = region.x().shape[axis]};
    config.coordinates[i] = space.tensor(i + 2, args.axes[i].coordinates);
  }
  return make_call("gather", "Gather", config, args, ceil_div(args.vectors, GatherConfig::threads()));
}

}  // namespace convolt
