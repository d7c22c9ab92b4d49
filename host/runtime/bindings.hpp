// Checks on the pointers and tensors that callers hand in. They throw InputError.
#pragma once

#include "convolt/tensor.hpp"

namespace convolt {

/// Axes of size 1 may differ in stride.
void require_spec(std::string_view name, const TensorSpec& given, const TensorSpec& needed);

struct Extent {
  std::string_view name;
  const char* begin;
  std::int64_t bytes;
};

/// Kernels read their inputs while they write, so the two must be apart.
void require_apart(const Extent& written, const Extent& other);

}  // namespace convolt
