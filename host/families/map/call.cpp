#include <algorithm>
#include <bit>

#include "cuda/kernels/map/config.hpp"
#include "host/base/error.hpp"
#include "host/families/glue.hpp"
#include "host/families/problem.hpp"
#include "host/families/space.hpp"
#include "host/graph/approximate.hpp"

namespace convolt {
namespace {

constexpr int map_threads = 256;
constexpr int reduced = 1;

/// The values of a row that a thread can keep in registers. Half as many leave room for twice the warps.
constexpr int most_held = held_by_block / map_threads;

struct MapLaunch {
  MapConfig config{};
  MapArgs args{};
  Offset typical_rows = 0;
  Offset typical_columns = 0;
  bool holds_typical_row = false;

  Offset blocks_for(Offset rows) const { return ceil_div(rows, config.teams.per_block()); }
};

/// `neighbours` rows lie side by side in memory.
void choose_teams(MapLaunch& launch, Offset neighbours, const DeviceFacts& device) {
  MapConfig& config = launch.config;
  const Offset columns = launch.typical_columns;
  const auto full = std::count_if(config.operands, config.operands + config.operand_count,
                                  [&](const SpaceTensor& tensor) { return config.is_full(tensor); });
  // Counting a narrow vector as four values keeps the unrolled code short.
  const auto values = [&](int lanes) {
    return ceil_div(columns, lanes) * greater(full * config.space.vector, 4);
  };
  const Offset room = Offset{device.multiprocessors} * device.threads_per_multiprocessor / 2;

  // More lanes while the GPU has room for them or the row needs them, and enough for coalesced loads.
  int spacing = next_power_of_two(static_cast<int>(lesser(neighbours, 8)));
  int lanes = 1;
  while (lanes * spacing < map_threads && 2 * lanes <= columns &&
         (lanes * launch.typical_rows < room || values(lanes) > most_held / 2 ||
          (neighbours == 1 && lanes * config.space.vector < warp_size))) {
    lanes *= 2;
  }
  config.teams = {map_threads, lanes, lanes == 1 ? 1 : spacing};
  // Narrower strips, and then a larger block, are worth reading the row only once.
  while (values(lanes) > most_held && spacing > 2) lanes *= 2, spacing /= 2;
  if (values(lanes) > most_held) lanes *= 2;
  if (values(lanes) > most_held || lanes > greater(columns, 1)) return;
  config.teams = {greater(map_threads, lanes * spacing), lanes, lanes == 1 ? 1 : spacing};
  config.held = static_cast<int>(ceil_div(columns, lanes));
}

/// One expression that holds every value, and the step at which each is found.
void set_results(MapConfig& config, const std::vector<Expression>& values) {
  Expression all = values.at(0);
  config.results[config.result_count++] = static_cast<int>(all.steps().size()) - 1;
  for (const Expression& value : std::span(values).subspan(1)) {
    all = all + value;
    config.results[config.result_count++] = all.steps().back().b;
  }
  config.expression = to_static(all);
}

/// Constants may follow from sizes, as the count of a mean does. Exponents choose code, so they stay.
void pass_constants(MapLaunch& launch) {
  const std::span steps(launch.config.expression.steps, launch.config.expression.length);
  int count = 0;
  for (int i = 0; i < std::ssize(steps) && count < max_map_constants; ++i) {
    const auto is_its_power = [&](const StaticExpression::Step& step) {
      return step.fn == Fn::pow && step.b == i;
    };
    if (steps[i].fn != Fn::constant || std::ranges::any_of(steps, is_its_power)) continue;
    launch.args.constants[count] = std::bit_cast<float>(steps[i].a);
    steps[i] = {Fn::operand, max_operands + count++};
  }
}

MapLaunch plan_map(const Region& region, const DeviceFacts& device) {
  const std::vector<View> operands = region.operands();
  if (operands.size() > max_operands) {
    throw input_error("an element-wise expression has {} operands, and the GPU kernels take at most {}",
                      operands.size(), max_operands);
  }
  MapLaunch launch;
  MapConfig& config = launch.config;
  MapArgs& args = launch.args;
  View y = region.y();
  const auto* map = region.operators.at(0).as<op::Map>();
  const op::Statistics work = map ? op::Statistics{{approximate(map->expression, y.type)}, map->axes}
                                  : std::get<op::Statistics>(region.operators[0].op);
  set_results(config, work.values);
  if (!map) {
    args.result_bytes = y.strides[0] * bytes_of(y.type);
    y = {{y.shape.begin() + 1, y.shape.end()},
         {y.strides.begin() + 1, y.strides.end()},
         y.type,
         power_of_two_in(args.result_bytes, y.alignment),
         {y.spreads.begin() + (y.spreads.empty() ? 0 : 1), y.spreads.end()}};
  }
  std::vector<Shape> shapes(operands.size());
  std::ranges::transform(operands, shapes.begin(), &View::shape);
  const Shape shape = common_shape(y.shape, shapes);
  std::vector<View> tensors{y.broadcast_to(shape)};
  for (const View& view : operands) tensors.push_back(view.broadcast_to(shape));
  std::vector<int> roles(shape.size());
  for (const int axis : work.axes)
    roles[axis] =
        std::ranges::all_of(tensors, [&](const View& view) { return view.is_unit(axis); }) ? 0 : reduced;

  // Stores set the order, unless a reduction leaves few of them.
  const auto moving_axes = [](const View& view) { return view.rank() - std::ranges::count(view.strides, 0); };
  const auto lead = static_cast<int>(std::ranges::max_element(tensors, {}, moving_axes) - tensors.begin());
  const int longest = chunk_elements(tensors[lead].type);
  Space space(std::move(tensors), roles, lead);
  const Space::Axis inner = space.axes.back();
  const auto is_kept = [](const Space::Axis& axis) { return axis.role != reduced; };
  config.kept =
      static_cast<int>(std::ranges::stable_partition(space.axes, is_kept).begin() - space.axes.begin());
  const bool reduces = config.kept < space.rank();
  space.set_vector((inner.role == reduced ? space.rank() : config.kept) - 1, longest);
  if (!reduces) {
    space.interleave_transposed();
    config.kept = space.rank();
    const Offset resident = Offset{device.multiprocessors} * device.threads_per_multiprocessor;
    if (work.axes.empty() && space.typical_vectors(0, space.rank()) >= 2 * resident) space.unroll_broadcast();
  }

  args.rows = space.vectors(0, config.kept);
  args.columns = space.vectors(config.kept, space.rank());
  launch.typical_rows = space.typical_vectors(0, config.kept);
  launch.typical_columns = space.typical_vectors(config.kept, space.rank());
  if (space.varies(0, space.rank())) pass_constants(launch);
  space.write_sizes(args.sizes);
  config.space = space.config();
  config.y = space.tensor(0, args.y);
  for (int& i = config.operand_count; i < std::ssize(operands); ++i)
    config.operands[i] = space.tensor(i + 1, args.operands[i]);
  if (reduces) {
    const bool rows_adjoin =
        config.kept > 0 && (inner.role != reduced || (!inner.varies() && inner.size == config.space.vector));
    choose_teams(launch, rows_adjoin ? space.typical_vectors(config.kept - 1, config.kept) : 1, device);
    launch.holds_typical_row = config.held > 0;
    if (space.varies(config.kept, space.rank())) config.held = 0;
  } else {
    config.teams = {map_threads, 1, 1};
    config.held = static_cast<int>(args.columns);
    launch.holds_typical_row = true;
  }
  return launch;
}

}  // namespace

Call map_call(const Region& region, const DeviceFacts& device) {
  const MapLaunch launch = plan_map(region, device);
  return make_call("map", "Map", launch.config, launch.args, launch.blocks_for(launch.args.rows));
}

bool has_long_rows(const Region& region, const DeviceFacts& device) {
  const MapLaunch launch = plan_map(region, device);
  const MapConfig& config = launch.config;
  const auto reductions =
      std::ranges::count_if(config.expression.steps, is_reduction, &StaticExpression::Step::fn);
  const bool rereads = reductions > 1 || config.varies_along_row(config.y);
  return !launch.holds_typical_row && launch.args.columns > 0 &&
         (rereads || launch.blocks_for(launch.typical_rows) < 2 * device.multiprocessors);
}

}  // namespace convolt
