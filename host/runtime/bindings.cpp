#include "host/runtime/bindings.hpp"

#include "host/families/view.hpp"
#include "host/shape/error.hpp"

namespace convolt {

void require_spec(std::string_view name, const TensorSpec& given, const TensorSpec& needed) {
  if (given.shape != needed.shape || stored_as(given.dtype) != stored_as(needed.dtype)) {
    refuse("{} must be {} of {}, and is {} of {}", name, to_string(needed.shape), to_string(needed.dtype),
           to_string(given.shape), to_string(given.dtype));
  }
  bool same = given.strides.size() == needed.strides.size();
  for (std::size_t axis = 0; same && axis < given.shape.size(); ++axis)
    same = given.shape[axis] == 1 || given.strides[axis] == needed.strides[axis];
  if (!same && element_count(given.shape) > 0) {
    refuse("{} must have strides {}, and has {}; check its layout", name, to_string(needed.strides),
           to_string(given.strides));
  }
}

void require_apart(const Extent& written, const Extent& other) {
  if (written.bytes > 0 && other.bytes > 0 && written.begin < other.begin + other.bytes &&
      other.begin < written.begin + written.bytes) {
    refuse("{} overlaps {} in memory; nothing runs in place", written.name, other.name);
  }
}

}  // namespace convolt
