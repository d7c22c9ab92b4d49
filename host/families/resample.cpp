#include "cuda/kernels/resample.hpp"

#include "host/families/glue.hpp"
#include "host/families/problem.hpp"
#include "host/families/space.hpp"
#include "host/shape/error.hpp"

namespace convolt {

Call resample_call(const op::Resample& resample, const View& y, const View& x) {
  // An axis that is looked up has a role of its own, one more than its number, so that it never merges.
  std::vector<int> roles(y.rank());
  for (int a = 0; a < y.rank(); ++a) {
    if (resample.axes[a] == AxisMap{} && x.shape[a] == y.shape[a]) continue;
    roles[a] = a + 1;
    constexpr std::int64_t limit = 1 << 26;
    if (greater(x.shape[a], y.shape[a]) > limit) {
      refuse("padding or resizing an axis of {} to {} is past the GPU kernels' limit of 2^26", x.shape[a],
             y.shape[a]);
    }
  }
  Space space({y, x}, roles, 0);
  space.set_run(space.rank() - 1, chunk_elements(y.type));

  ResampleArgs args{.runs = space.runs(0, space.rank()), .fill = resample.fill};
  space.write_sizes(args.sizes);
  ResampleConfig config{.space = space.config(), .x = space.tensor(1, args.x), .y = space.tensor(0, args.y)};
  std::vector<TableEntry> table;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int a = space.axes[axis].role - 1;
    if (a < 0) continue;
    config.mapped |= 1 << axis;
    args.first_entry[axis] = std::ssize(table);
    for (std::int64_t i = 0; i < y.shape[a]; ++i) {
      const Tap tap = source_tap(resample.axes[a], i, x.shape[a]);
      table.push_back(
          {static_cast<int>(tap.low), static_cast<int>(tap.high), static_cast<float>(tap.weight)});
      if (tap.weight != 0) config.blended |= 1 << axis;
    }
  }
  Call call = make_call("resample", "Resample", config, args, ceil_div(args.runs, ResampleConfig::threads()));
  call.table = bytes_in(table.data(), table.size());
  return call;
}

}  // namespace convolt
