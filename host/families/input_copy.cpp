#include "host/families/input_copy.hpp"

#include <algorithm>
#include <utility>

namespace convolt {
namespace {

constexpr std::size_t kept_after_a_copy = 2;

InputCopy input_copy_of(const Problem& problem) {
  InputCopy copy{problem.region.x(), problem.region};
  auto& conv = std::get<op::Conv>(copy.region.operators[0].op);
  for (int axis = 2; axis < copy.from.rank() && !conv.transposed; ++axis) {
    Axis& window = conv.window[axis + 3 - copy.from.rank()];
    if (window.kernel > 1 || window.pad_begin != 0 || window.pad_end != 0) continue;
    copy.from.shape[axis] = problem.operation.y[axis];
    if (copy.from.varies(axis)) copy.from.spreads[axis] = problem.region.y().spread(axis);
    copy.from.strides[axis] *= std::exchange(window.stride, 1);
  }
  const Shape& shape = copy.from.shape;
  copy.region.slots[copy.region.find(Role::input)] = {
      Role::input,
      {shape, dense_strides(shape, axis_order(copy.from.rank(), nhwc)), copy.from.type, chunk_bytes,
       copy.from.spreads}};
  return copy;
}

}  // namespace

Region InputCopy::copy() const {
  return {{{op::Map{operand(0)}, from.shape}}, {{Role::output, region.x()}, {Role::operand, from}}};
}

Candidates after_input_copy(const Request& request, Candidates (*propose)(const Request&)) {
  const LayerConfig& layer = request.problem.layer;
  if (layer.x.channels_last() || layer.in_channels % chunk_elements(layer.x.type) != 0) return {};
  const auto copy = std::make_shared<const InputCopy>(input_copy_of(request.problem));
  const auto rest = std::make_shared<const Problem>(copy->region);
  Candidates candidates = propose({*rest, request.device, request.weights, request.exhaustive});
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  if (!request.exhaustive) candidates.resize(lesser(candidates.size(), kept_after_a_copy));

  // The pixels that a stride skips along a line share sectors with those that it uses.
  const double bytes = static_cast<double>(element_count(copy->from.shape)) * bytes_of(copy->from.type);
  const double copy_us =
      estimate_pass(request.device, bytes * (1 + static_cast<double>(lesser(copy->from.strides.back(), 8))));
  for (Candidate& candidate : candidates) {
    Work work = *candidate.work;
    work.earlier_us = copy_us;
    candidate.work = std::make_shared<const Work>(work);
    candidate.cost += copy_us;
    candidate.variant += " after a copy";
    candidate.build = [copy, rest, build = std::move(candidate.build)] {
      Call call = build();
      call.input_copy = copy;
      return call;
    };
    candidate.build_for = [build_for = std::move(candidate.build_for)](Subject subject) {
      const auto own = std::make_shared<const InputCopy>(input_copy_of(*std::get<const Problem*>(subject)));
      const Problem after(own->region);
      std::optional<Call> call = build_for(&after);
      if (call) call->input_copy = own;
      return call;
    };
  }
  return candidates;
}

}  // namespace convolt
