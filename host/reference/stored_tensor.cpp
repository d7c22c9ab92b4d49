#include "host/reference/stored_tensor.hpp"

#include <atomic>
#include <cmath>

#include "host/io/half.hpp"
#include "host/reference/parallel.hpp"

namespace convolt {

StoredTensor::StoredTensor(TensorSpec spec, std::shared_ptr<const char> bytes)
    : spec_(std::move(spec)), bytes_(std::move(bytes)), walk_(spec_.shape, spec_.strides) {}

float StoredTensor::operator()(std::int64_t index) const {
  float value = 0;
  read(walk_.offset(index), {&value, 1});
  return value;
}

void StoredTensor::read(std::int64_t offset, std::span<float> values) const {
  decode(bytes_.get() + offset * element_bytes(spec_.dtype), spec_.dtype, values);
}

std::int64_t StoredTensor::index_at(std::int64_t offset) const {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < spec_.shape.size(); ++axis) {
    if (spec_.shape[axis] > 1)
      index = index * spec_.shape[axis] + offset / spec_.strides[axis] % spec_.shape[axis];
  }
  return index;
}

bool StoredTensor::has_nan() const {
  std::atomic<bool> found = false;
  parallel_ranges(element_count(spec_.shape), 1, [&](std::int64_t begin, std::int64_t end) {
    std::vector<float> block;
    for (; begin < end; begin += block_elements) {
      block.resize(std::min(block_elements, end - begin));
      read(begin, block);
      if (std::ranges::any_of(block, [](float value) { return std::isnan(value); })) found = true;
    }
  });
  return found;
}

}  // namespace convolt
