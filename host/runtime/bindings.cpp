#include "host/runtime/bindings.hpp"

#include <algorithm>

#include "convolt/engine.hpp"
#include "host/base/error.hpp"
#include "host/families/view.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {

Binding::Binding(const TensorRef& ref)
    : data(ref.data), tensor({ref.dtype, ref.device, static_cast<int>(ref.shape.size())}), owner(ref.owner) {
  require_strides(ref);
  if (tensor->rank > Description::max_rank)
    throw input_error("a tensor of shape {} has more axes than any plan takes", to_string(ref.shape));
  std::ranges::copy(ref.shape, tensor->shape.begin());
  std::ranges::copy(ref.strides, tensor->strides.begin());
}

void require_spec(std::string_view name, const TensorSpec& given, const TensorSpec& needed) {
  if (given.shape != needed.shape || stored_as(given.dtype) != stored_as(needed.dtype)) {
    throw input_error("{} must be {} of {}, and is {} of {}", name, to_string(needed.shape),
                      to_string(needed.dtype), to_string(given.shape), to_string(given.dtype));
  }
  bool same = given.strides.size() == needed.strides.size();
  for (std::size_t axis = 0; same && axis < given.shape.size(); ++axis)
    same = given.shape[axis] == 1 || given.strides[axis] == needed.strides[axis];
  if (!same && element_count(given.shape) > 0) {
    throw input_error("{} must have strides {}, and has {}; check its layout", name,
                      to_string(needed.strides), to_string(given.strides));
  }
}

void require_strides(const TensorSpec& spec) {
  if (spec.strides.size() != spec.shape.size())
    throw input_error("a tensor of shape {} has strides {}", to_string(spec.shape), to_string(spec.strides));
}

std::optional<int> home_device(const void* data, int stated) {
  return stated != 0 ? stated : device_holding(data);
}

int common_device(std::initializer_list<NamedTensor> tensors, Stream stream) {
  std::optional<int> device;
  std::string_view first;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<int> home = tensor ? home_device(tensor->data, tensor->device) : std::nullopt;
    if (home && device && home != device)
      throw input_error("{} is on GPU {}, and {} on GPU {}", name, *home, first, *device);
    if (home && !device) device = home, first = name;
  }
  return device ? *device : device_of(stream).value_or(0);
}

void require_apart(std::span<const Extent> extents, std::size_t inputs) {
  for (std::size_t i = inputs; i < extents.size(); ++i) {
    const Extent& written = extents[i];
    for (const Extent& other : extents.first(i)) {
      if (written.bytes > 0 && other.bytes > 0 && written.begin < other.begin + other.bytes &&
          other.begin < written.begin + written.bytes) {
        throw input_error("{} overlaps {} in memory; nothing runs in place", written.name, other.name);
      }
    }
  }
}

}  // namespace convolt
