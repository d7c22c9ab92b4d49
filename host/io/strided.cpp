#include "host/io/strided.hpp"

namespace convolt {

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcast_strides(const Shape& shape, std::size_t rank) {
  Shape strides = strides_of(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return strides;
}

Shape reordered(const Shape& values, const std::vector<int>& order) {
  Shape result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

Walk::Walk(const Shape& shape, const Shape& strides) : count_(element_count(shape)) {
  const Shape out_strides = strides_of(shape);
  for (std::size_t axis = 0; axis < shape.size() && count_ > 0; ++axis) {
    if (shape[axis] == 1) continue;
    Run run{shape[axis], strides[axis], out_strides[axis]};
    if (!runs_.empty() && runs_.back().stride == run.stride * run.size) {
      run.size *= runs_.back().size;
      runs_.pop_back();
    }
    runs_.push_back(run);
  }
  if (runs_.empty()) runs_.push_back({1, 0, 1});
}

std::int64_t Walk::offset(std::int64_t index) const {
  std::int64_t total = 0;
  for (std::size_t i = runs_.size() - 1; i > 0; --i) {
    total += index % runs_[i].size * runs_[i].stride;
    index /= runs_[i].size;
  }
  return total + index * runs_[0].stride;
}

void Walk::read_all(const float* source, float* out) const {
  std::vector<Run> runs = runs_;
  if (count_ > 0) copy_block(runs, count_, source, out);
}

// Halves the block until it fits the first-level cache. An axis that is short-strided on either side is
// halved last, so that both sides use whole cache lines.
void Walk::copy_block(std::vector<Run>& runs, std::int64_t count, const float* source, float* out) {
  if (count <= 2048) return copy_nested(&runs.front(), &runs.back(), source, out);
  Run& widest = *std::ranges::max_element(runs, {}, [](const Run& run) {
    return (run.size - 1) * std::clamp(std::abs(run.stride), std::int64_t{1}, run.out_stride);
  });
  const std::int64_t size = widest.size;
  const std::int64_t half = size / 2;
  widest.size = half;
  copy_block(runs, count / size * half, source, out);
  widest.size = size - half;
  copy_block(runs, count / size * (size - half), source + half * widest.stride,
             out + half * widest.out_stride);
  widest.size = size;
}

void Walk::copy_nested(const Run* run, const Run* last, const float* source, float* out) {
  const auto [size, stride, out_stride] = *run;
  if (run == last) {
    for (std::int64_t i = 0; i < size; ++i) out[i] = source[i * stride];
  } else {
    for (std::int64_t i = 0; i < size; ++i)
      copy_nested(run + 1, last, source + i * stride, out + i * out_stride);
  }
}

}  // namespace convolt
