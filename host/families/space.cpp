#include "host/families/space.hpp"

#include <algorithm>
#include <limits>

#include "host/base/error.hpp"
#include "host/families/problem.hpp"

namespace convolt {
namespace {

Shape scaled(Shape strides, std::int64_t factor) {
  for (std::int64_t& stride : strides) stride *= factor;
  return strides;
}

}  // namespace

void Space::Axis::divide(Offset factor) {
  size /= factor;
  spread = {spread.typical / factor, spread.grain / factor};
}

Space::Space(std::vector<View> tensors, const std::vector<int>& roles, int lead)
    : tensors_(std::move(tensors)) {
  for (const int a : axis_order(tensors_[lead])) {
    Axis axis{tensors_[lead].shape[a], roles[a], {}};
    for (const View& view : tensors_) {
      if (!axis.varies() && view.shape[a] == axis.size) axis.spread = view.spread(a);
    }
    if (axis.size == 1 && !axis.varies() && axis.role == 0) continue;
    for (const View& view : tensors_) axis.strides.push_back(view.strides[a]);
    if (!axes.empty() && axes.back().role == axis.role &&
        axes.back().strides == scaled(axis.strides, axis.size)) {
      const Axis& outer = axes.back();
      if (axis.varies() || outer.varies())
        axis.spread = {axis.typical() * outer.typical(), axis.grain() * outer.grain()};
      axis.size *= outer.size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  if (axes.empty()) axes.push_back({1, 0, Shape(tensors_.size(), 0)});
  if (rank() > max_rank) {
    throw input_error(
        "a tensor of shape {} has {} axes that do not merge, and the GPU kernels take at most {}",
        to_string(tensors_[lead].shape), rank(), max_rank);
  }
}

void Space::set_vector(int axis, int longest) {
  vector_axis_ = axis;
  vector_ = power_of_two_in(axes[axis].grain(), longest);
}

void Space::interleave_transposed() {
  for (std::size_t t = 0; t < tensors_.size() && rank() < max_rank; ++t) {
    const auto distance = [&](const Axis& axis) {
      return axis.strides[t] == 0 ? std::numeric_limits<Offset>::max() : std::abs(axis.strides[t]);
    };
    const auto contiguous = std::ranges::min_element(axes, {}, distance);
    if (distance(*contiguous) >= lesser(std::abs(axes.back().strides[t]), chunk_elements(tensors_[t].type)))
      continue;
    const int kept = power_of_two_in(axes.back().grain(), sector_bytes / bytes_of(tensors_[0].type));
    Axis outer{axes.back().size, 0, scaled(axes.back().strides, kept), axes.back().spread};
    outer.divide(kept);
    std::rotate(contiguous, contiguous + 1, axes.end() - 1);
    axes.back().size = kept;
    axes.back().spread = {};
    axes.insert(axes.end() - 2, outer);
    vector_axis_ = rank() - 1;
    return;
  }
}

void Space::unroll_broadcast() {
  const auto most = std::ranges::max_element(
      axes, {}, [](const Axis& axis) { return std::ranges::count(axis.strides, 0); });
  const auto axis = static_cast<int>(most - axes.begin());
  const Offset size = typical_vectors(axis, axis + 1);
  const Offset grain = grain_in_vectors(axis);
  const int factor = grain % 4 == 0 ? 4 : grain % 3 == 0 ? 3 : grain % 2 == 0 ? 2 : 1;
  // The factor is the axis's outermost part, so a warp's accesses stay as close together as they were.
  if (std::ranges::count(most->strides, 0) == 0 || size < factor * warp_size || factor == 1 ||
      rank() == max_rank)
    return;
  most->divide(factor);
  axes.push_back({factor, 0, scaled(most->strides, most->size)});
}

SpaceConfig Space::config() const {
  Offset largest = vectors(0, rank()) * vector_;
  for (const View& view : tensors_) largest = greater(largest, view.span());
  return {rank(), vector_axis_, vector_, needs_wide_index(largest)};
}

void Space::write_sizes(SpaceSizes& sizes) const {
  for (int axis = 0; axis < rank(); ++axis) sizes[axis] = size_in_vectors(axis);
}

SpaceTensor Space::tensor(int index, SpaceStrides& strides) const {
  View view{.type = tensors_[index].type, .alignment = tensors_[index].alignment};
  int varying = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    strides[axis] = axes[axis].strides[index];
    // An axis of size 1 is kept only if it is resampled, and may then move anywhere in this tensor.
    view.shape.push_back(axis == vector_axis_ ? vector_ : 2);
    view.strides.push_back(strides[axis]);
    if (strides[axis] != 0) varying |= 1 << axis;
  }
  return {view.type, varying, strides[vector_axis_] == 0 ? 0 : view.vector_along(vector_axis_)};
}

Offset Space::typical_vectors(int first, int end) const {
  Offset count = 1;
  for (int axis = first; axis < end; ++axis)
    count *= axes[axis].typical() / (axis == vector_axis_ ? vector_ : 1);
  return count;
}

bool Space::varies(int first, int end) const {
  return std::any_of(axes.begin() + first, axes.begin() + end,
                     [](const Axis& axis) { return axis.varies(); });
}

Offset Space::vectors(int first, int end) const {
  Offset count = 1;
  for (int axis = first; axis < end; ++axis) count *= size_in_vectors(axis);
  return count;
}

}  // namespace convolt
