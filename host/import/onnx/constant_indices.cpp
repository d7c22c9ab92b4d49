#include "host/import/onnx/constant_indices.hpp"

#include <algorithm>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

/// The shortest list that `list` is a whole number of copies of.
std::size_t period_of(const IndexList& list) {
  std::size_t period = 1;
  while (list.size() % period != 0 ||
         !std::equal(list.begin() + static_cast<std::ptrdiff_t>(period), list.end(), list.begin()))
    ++period;
  return period;
}

/// Nothing, unless the indices are evenly spaced and differ.
std::optional<std::int64_t> step_of(const IndexList& list) {
  const std::int64_t step = list.size() > 1 ? list[1] - list[0] : 1;
  const auto uneven = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  return step != 0 && std::ranges::adjacent_find(list, uneven) == list.end() ? std::optional(step)
                                                                             : std::nullopt;
}

/// Nearest resizing, from the corners or from the centres of pixels, or else a table.
AxisMap map_for(const IndexList& list, std::int64_t length) {
  const std::int64_t common = std::gcd(length, std::ssize(list));
  AxisMap map{
      .scale = length / common, .divisor = std::ssize(list) / common, .border = AxisMap::Border::edge};
  for (const std::int64_t shift : {std::int64_t{0}, map.scale / 2}) {
    map.shift = shift;
    std::int64_t i = 0;
    if (std::ranges::all_of(list,
                            [&](std::int64_t index) { return source_tap(map, i++, length).low == index; }))
      return map;
  }
  return {.indices = list};
}

/// `x` with `updates` at the indices of one axis.
Traced scatter_axis(const Call& call, const Traced& x, int axis, const IndexList& list,
                    const Traced& updates) {
  Tracer& tracer = call.tracer;
  const std::int64_t length = x.shape[axis].number();
  if (step_of(list) == 1) {
    const std::int64_t end = list.back() + 1;
    std::vector<Traced> parts{updates};
    if (list[0] > 0) parts.insert(parts.begin(), emit::slice(tracer, x, axis, 0, list[0]));
    if (end < length) parts.push_back(emit::slice(tracer, x, axis, end, length - end));
    return emit::concat(tracer, parts, axis);
  }
  call.budget.spend({length});
  IndexList sources(length);
  std::iota(sources.begin(), sources.end(), 0);
  for (std::int64_t i = 0; i < std::ssize(list); ++i) sources[list[i]] = length + i;
  return pick(tracer, emit::concat(tracer, {x, updates}, axis), {sources}, axis);
}

/// `updates` has the grid's shape, and `x` has it on the axes before `axis`.
Traced scatter_grid(const Call& call, const Traced& x, const std::vector<IndexList>& grid,
                    const Traced& updates, std::optional<Fn> combine, int axis = 0) {
  if (axis == std::ssize(grid))
    return combine ? emit::map(call.tracer, apply(*combine, operand(0), operand(1)), {x, updates}) : updates;
  const Traced part = pick(call.tracer, x, {grid[axis]}, axis);
  return scatter_axis(call, x, axis, grid[axis], scatter_grid(call, part, grid, updates, combine, axis + 1));
}

/// Element `n` has the places in `list` at which an index stands for the `n`th time.
std::vector<IndexList> by_occurrence(const IndexList& list) {
  std::unordered_map<std::int64_t, std::size_t> seen;
  std::vector<IndexList> rounds;
  for (std::int64_t place = 0; place < std::ssize(list); ++place) {
    const std::size_t round = seen[list[place]]++;
    rounds.resize(std::max(rounds.size(), round + 1));
    rounds[round].push_back(place);
  }
  return rounds;
}

Traced scatter_flat(const Call& call, const Traced& x, const Points& points, const Traced& updates,
                    std::optional<Fn> combine) {
  IndexList list(points[0].size());
  for (std::size_t axis = 0; axis < points.size(); ++axis) {
    const std::int64_t length = x.shape[axis].number();
    for (std::size_t i = 0; i < list.size(); ++i) list[i] = list[i] * length + points[axis][i];
  }
  Traced flat = emit::flatten(call.tracer, x, 0, static_cast<int>(points.size()) - 1);
  if (!combine) return emit::reshape(call.tracer, scatter_axis(call, flat, 0, list, updates), x.shape);
  constexpr std::size_t most_rounds = 64;
  const std::vector<IndexList> rounds = by_occurrence(list);
  if (rounds.size() > most_rounds)
    throw input_error("one element is updated {} times, and the limit is {}", rounds.size(), most_rounds);
  for (const IndexList& places : rounds) {
    IndexList targets;
    for (const std::int64_t place : places) targets.push_back(list[place]);
    flat = scatter_grid(call, flat, {targets}, pick(call.tracer, updates, {places}), combine);
  }
  return emit::reshape(call.tracer, flat, x.shape);
}

}  // namespace

std::optional<std::vector<IndexList>> as_grid(const Points& points) {
  if (points[0].empty()) return {};
  std::vector<IndexList> grid(points.size());
  std::size_t inner = 1;
  for (auto axis = std::ssize(points) - 1; axis >= 0; --axis) {
    IndexList& list = grid[axis];
    for (std::size_t i = 0; i < points[axis].size(); ++i) {
      if (i % inner == 0) list.push_back(points[axis][i]);
      if (points[axis][i] != list.back()) return {};
    }
    if (axis > 0) list.resize(period_of(list));
    inner *= list.size();
  }
  return grid;
}

Traced pick(Tracer& tracer, const Traced& x, const std::vector<IndexList>& lists, int first_axis) {
  Traced sliced = x;
  std::vector<AxisMap> maps(x.rank());
  Sizes shape = x.shape;
  bool resamples = false;
  for (int axis = first_axis; const IndexList& list : lists) {
    shape[axis] = std::ssize(list);
    if (const std::optional<std::int64_t> step = step_of(list)) {
      sliced = emit::slice(tracer, sliced, axis, list.empty() ? 0 : list[0], shape[axis], *step);
    } else {
      maps[axis] = x.shape[axis].known() ? map_for(list, x.shape[axis].number()) : AxisMap{.indices = list};
      resamples = true;
    }
    ++axis;
  }
  return resamples ? emit::resample(tracer, sliced, std::move(maps), std::move(shape)) : sliced;
}

Traced scatter(const Call& call, const Traced& x, const Points& points, const Traced& updates,
               std::optional<Fn> combine) {
  if (points[0].empty()) return x;
  const std::optional<std::vector<IndexList>> grid = as_grid(points);
  const auto repeats_one = [](const IndexList& list) { return by_occurrence(list).size() > 1; };
  if (!grid || (combine && std::ranges::any_of(*grid, repeats_one)))
    return scatter_flat(call, x, points, updates, combine);
  Sizes shape = x.shape;
  for (std::size_t axis = 0; axis < grid->size(); ++axis) shape[axis] = std::ssize((*grid)[axis]);
  return scatter_grid(call, x, *grid, emit::reshape(call.tracer, updates, shape), combine);
}

}  // namespace convolt::onnx
