#include "cuda/kernels/resample/config.hpp"
#include "host/base/error.hpp"
#include "host/families/glue.hpp"
#include "host/families/problem.hpp"
#include "host/families/space.hpp"

namespace convolt {
namespace {

AxisKind kind_of(const AxisMap& map) {
  using enum AxisKind;
  if (!map.indices.empty()) return listed;
  if (map.in_float32.scale != 0) return rounded;
  if (map.divisor == 1) return map.scale == 1 ? shifted : nearest;
  return map.linear ? linear : nearest;
}

/// Finding taps takes more instructions than moving a vector does. So a thread of a large launch takes
/// several vectors, from the outermost part of an axis that is not resampled. Gives how many.
int take_repeats(Space& space, int vector, ResampleArgs& args) {
  constexpr Offset least_threads = 1 << 17;
  constexpr int most_values = 32;
  const Offset most =
      lesser(lesser(most_values / vector, 8), space.typical_vectors(0, space.rank()) / least_threads);
  for (auto repeats = static_cast<int>(most); repeats > 1; --repeats) {
    for (int a = 0; a < space.rank(); ++a) {
      Space::Axis& axis = space.axes[a];
      const Offset size = space.typical_vectors(a, a + 1);
      // Neighbouring threads keep at least two sectors together.
      if (axis.role != 0 || space.grain_in_vectors(a) % repeats != 0 ||
          (a == space.rank() - 1 && size < 4 * repeats))
        continue;
      axis.divide(repeats);
      args.y_repeat = axis.size * axis.strides[0];
      args.x_repeat = axis.size * axis.strides[1];
      return repeats;
    }
  }
  return 1;
}

}  // namespace

Call resample_call(const Region& region) {
  const auto& resample = std::get<op::Resample>(region.operators.at(0).op);
  const View& x = region.x();
  const View& y = region.y();
  // An axis that is resampled has a role of its own, one more than its number, so that it never merges.
  std::vector<int> roles(y.rank());
  for (int a = 0; a < y.rank(); ++a) {
    if (resample.axes[a] != AxisMap{} || x.shape[a] != y.shape[a]) roles[a] = a + 1;
  }
  Space space({y, x}, roles, 0);
  space.set_vector(space.rank() - 1, chunk_elements(y.type));

  ResampleArgs args{.fill = resample.fill};
  ResampleConfig config{.space = space.config(), .x = space.tensor(1, args.x), .y = space.tensor(0, args.y)};
  // The input's lines are as long as its own sizes say.
  if (const int a = space.axes.back().role - 1; a >= 0 && x.varies(a) && config.x.vector > 0)
    config.x.vector = power_of_two_in(x.grain(a), config.x.vector);
  config.repeats = take_repeats(space, config.space.vector, args);
  args.vectors = space.vectors(0, space.rank());
  space.write_sizes(args.sizes);
  std::vector<Offset> table;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int a = space.axes[axis].role - 1;
    if (a < 0) continue;
    const AxisMap& map = resample.axes[a];
    const Offset whole = floor_div(map.shift, map.divisor);
    config.axes[axis] = {kind_of(map), x.shape[a] == 0 ? AxisBorder::fill : map.border};
    args.axes[axis] = {.length = x.shape[a],
                       .first = map.indices.empty() ? whole : std::ssize(table),
                       .scale = map.scale,
                       .remainder = map.shift - whole * map.divisor,
                       .divisor = FastDivisor(map.divisor),
                       .in_float32 = map.in_float32,
                       .reciprocal = 1 / static_cast<float>(map.divisor)};
    table.insert(table.end(), map.indices.begin(), map.indices.end());
    // A reflection's period is twice the axis.
    const Offset largest = map.scale * y.shape[a] + map.divisor + std::abs(whole) + 2 * x.shape[a];
    config.space.wide |= needs_wide_index(greater(largest, std::ssize(table)));
  }
  Call call =
      make_call("resample", "Resample", config, args, ceil_div(args.vectors, ResampleConfig::threads()));
  const std::vector<int> narrow(table.begin(), table.end());
  call.table =
      config.space.wide ? bytes_in(table.data(), table.size()) : bytes_in(narrow.data(), narrow.size());
  return call;
}

}  // namespace convolt
