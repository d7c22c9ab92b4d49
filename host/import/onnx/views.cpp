// Operators that only pick and arrange elements.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

Traced identity(const Call& call) { return call.tensor(0); }

Traced dropout(const Call& call) {
  if (call.has(2) && call.scalar(2) != 0)
    throw input_error("it is in training mode; call model.eval() before exporting");
  return call.tensor(0);
}

Traced reshape(const Call& call) {
  const Traced x = call.tensor(0);
  Sizes shape = call.integers(1).values;
  if (std::ranges::count(shape, Size(-1)) > 1)
    throw input_error("the shape {} has -1 twice", to_string(shape));
  const bool zero_copies = call.node.integer("allowzero", 0) == 0;
  for (std::size_t i = 0; i < shape.size() && zero_copies; ++i) {
    if (shape[i] != 0) continue;
    if (i >= x.shape.size())
      throw input_error("the shape copies axis {}, which the input {} lacks", i, to_string(x.shape));
    shape[i] = x.shape[i];
  }
  return emit::reshape(call.tracer, x, shape);
}

Traced flatten(const Call& call) {
  const Traced x = call.tensor(0);
  const int axis = call.node.integer("axis", 1) == x.rank() ? x.rank() : call.axis(1);
  if (axis == 1 && x.rank() > 1) return emit::flatten(call.tracer, x, 1, x.rank() - 1);
  const std::span<const Size> shape = x.shape;
  return emit::reshape(call.tracer, x, {product(shape.first(axis)), product(shape.subspan(axis))});
}

Traced squeeze(const Call& call) {
  Traced x = call.tensor(0);
  const std::vector<int> axes = call.axes(1, x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? x.shape[axis] == 1 : std::ranges::count(axes, axis) > 0)
      x = emit::squeeze(call.tracer, x, axis);
  }
  return x;
}

Traced unsqueeze(const Call& call) {
  Traced x = call.tensor(0);
  const std::size_t added = call.list("axes", 1).size();
  if (added > Tracer::max_rank)
    throw input_error("{} axes are added, and a tensor has at most {}", added, Tracer::max_rank);
  std::vector<int> axes = call.axes(1, x.rank() + static_cast<int>(added));
  std::ranges::sort(axes);
  for (const int axis : axes) x = emit::unsqueeze(call.tracer, x, axis);
  return x;
}

Traced transpose(const Call& call) {
  const Traced x = call.tensor(0);
  std::vector<int> order;
  for (const std::int64_t axis : call.node.list("perm")) order.push_back(emit::resolve_axis(axis, x.rank()));
  if (order.empty()) {
    order = axes_between(0, x.rank());
    std::ranges::reverse(order);
  }
  return emit::permute(call.tracer, x, order);
}

/// A start or end of a slice, counted from the front and brought between `low` and `length + past`.
Size slice_bound(const Size& given, const Size& length, std::int64_t low, std::int64_t past) {
  if (given.known() && length.known()) {
    const std::int64_t at = given.number() < 0 ? given.number() + length.number() : given.number();
    return std::min(std::max(at, low), length.number() + past);
  }
  // Against a formula, only the huge numbers that exporters write for "to the end" are clamped.
  constexpr std::int64_t huge = 1'000'000'000;
  if (given.known() && given.number() >= huge) return length + past;
  if (given.known() && given.number() <= -huge) return low;
  return is_negative(given) ? given + length : given;
}

Traced slice_axis(Tracer& tracer, const Traced& x, int axis, const Size& start, const Size& end,
                  std::int64_t step) {
  if (step == 0) throw input_error("a step is zero");
  step = std::clamp(step, -std::int64_t{INT32_MAX} << 29, std::int64_t{INT32_MAX} << 29);
  const std::int64_t past = step > 0 ? 0 : -1;
  const Size first = slice_bound(start, x.shape[axis], 0, past);
  // For onnxruntime the largest integer means "to the end" in either direction.
  const bool to_front = step < 0 && (end == INT64_MAX || end == INT32_MAX);
  const Size last = to_front ? -1 : slice_bound(end, x.shape[axis], past, past);
  const Size span = (last - first) * (step > 0 ? 1 : -1);
  if (span.known() && span.number() <= 0) return emit::slice(tracer, x, axis, 0, 0);
  const Size count = (span - 1) / std::abs(step) + 1;
  return emit::slice(tracer, x, axis, first, count, count == 1 ? 1 : step);
}

Traced slice(const Call& call) {
  Traced x = call.tensor(0);
  const Sizes starts = call.list("starts", 1);
  const Sizes ends = call.list("ends", 2);
  std::vector<int> axes = call.axes(3, x.rank());
  if (axes.empty()) axes = axes_between(0, std::min<int>(x.rank(), static_cast<int>(starts.size())));
  const Sizes steps = call.has(4) ? call.integers(4).values : Sizes(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    throw input_error("there are {} starts, {} ends and {} steps for {} axes", starts.size(), ends.size(),
                      steps.size(), axes.size());
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(call.tracer, x, axes[i], starts[i], ends[i], steps[i].number());
  }
  return x;
}

std::vector<Traced> split(const Call& call) {
  const Traced x = call.tensor(0);
  const int axis = call.axis(0);
  const Size& length = x.shape[axis];
  const std::int64_t count = std::ssize(call.node.outputs);
  Sizes sizes = call.list("split", 1);
  if (sizes.empty()) {
    // From opset 18 the last part may be smaller.
    const Size each = call.opset < 18 ? length / count : (length + count - 1) / count;
    sizes.assign(count, each);
    if (call.opset >= 18) sizes.back() = length - each * (count - 1);
  }
  if (std::ssize(sizes) != count || std::ranges::any_of(sizes, is_negative) ||
      !call.tracer.assume_equal(sum(sizes), length)) {
    throw input_error("axis {} of {} cannot be split into {} parts of {}", axis, to_string(x.shape), count,
                      to_string(sizes));
  }
  std::vector<Traced> parts;
  Size start = 0;
  for (const Size& size : sizes) {
    parts.push_back(emit::slice(call.tracer, x, axis, start, size));
    start = start + size;
  }
  return parts;
}

Traced concat(const Call& call) {
  std::vector<Traced> parts(call.inputs.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = call.tensor(i);
  return emit::concat(call.tracer, parts, call.axis({}));
}

Traced expand(const Call& call) { return emit::expand(call.tracer, call.tensor(0), call.integers(1).values); }

Traced tile(const Call& call) {
  const Traced x = call.tensor(0);
  const Sizes& repeats = call.integers(1).values;
  if (repeats.size() != x.shape.size() || std::ranges::any_of(repeats, is_negative))
    throw input_error("{} cannot be repeated {} times", to_string(x.shape), to_string(repeats));
  Sizes shape = x.shape;
  std::vector<AxisMap> maps(x.rank());
  bool only_broadcasts = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    only_broadcasts &= x.shape[axis] == 1;
    shape[axis] = shape[axis] * repeats[axis];
    maps[axis].border = AxisMap::Border::wrap;
  }
  return only_broadcasts ? emit::expand(call.tracer, x, shape) : emit::resample(call.tracer, x, maps, shape);
}

/// PyTorch's default exporter writes `pixel_unshuffle` as a bare SpaceToDepth, whose channels are in another
/// order than the next layer's weights expect. It names the node after the function, so the intent is known.
std::string_view default_block_order(const Call& call) {
  const bool is_unshuffle =
      call.node.type == "SpaceToDepth" && call.node.name.starts_with("node_pixel_unshuffle");
  if (!is_unshuffle || call.node.find("mode")) return "DCR";
  call.tracer.row().remarks.emplace_back("in PyTorch's order of channels");
  return "CRD";
}

template <auto rule>
Traced rearrange_blocks(const Call& call) {
  const Traced x = call.tensor(0);
  const Size block = call.node.integer("blocksize");
  const std::string_view mode = call.node.text("mode", default_block_order(call));
  if (mode != "DCR" && mode != "CRD") throw input_error("mode is '{}', not DCR or CRD", mode);
  if (x.rank() != 4 || block.number() < 1) {
    throw input_error("it needs 4 axes and a positive blocksize, not {} and {}", to_string(x.shape),
                      block.number());
  }
  return rule(call.tracer, x, block,
              mode == "DCR" ? emit::DepthOrder::block_first : emit::DepthOrder::channel_first);
}

Operator view(std::string_view type, Traced trace(const Call&)) {
  return {type, trace, Operator::Work::movement, inputs_from(1)};
}

}  // namespace

Operators view_operators() {
  return {
      view("Identity", identity),
      view("Dropout", dropout),
      view("Reshape", reshape),
      view("Flatten", flatten),
      view("Squeeze", squeeze),
      view("Unsqueeze", unsqueeze),
      view("Transpose", transpose),
      view("Slice", slice),
      view("Tile", tile),
      view("Expand", expand),
      view("ConstantOfShape", expand),
      view("DepthToSpace", rearrange_blocks<emit::depth_to_space>),
      view("SpaceToDepth", rearrange_blocks<emit::space_to_depth>),
      {"Concat", concat, Operator::Work::movement},
      {.type = "Split",
       .work = Operator::Work::movement,
       .known_inputs = inputs_from(1),
       .traces_several = split},
  };
}

}  // namespace convolt::onnx
