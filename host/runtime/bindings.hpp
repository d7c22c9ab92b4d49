// Checks on the pointers and tensors that callers hand in. They throw InputError.
#pragma once

#include <optional>
#include <span>

#include "convolt/tensor.hpp"

namespace convolt {

/// Axes of size 1 may differ in stride.
void require_spec(std::string_view name, const TensorSpec& given, const TensorSpec& needed);

void require_strides(const TensorSpec& spec);

/// The GPU that a tensor says it is on, or else the one that holds it, if any one does.
std::optional<int> home_device(const void* data, int stated);

struct NamedTensor {
  std::string_view name;
  const TensorRef* tensor;  ///< May be null.
};

/// The GPU on which to use tensors together. The stream decides where their memory does not.
int common_device(std::initializer_list<NamedTensor> tensors, Stream stream);

struct Extent {
  std::string_view name;
  const char* begin;
  std::int64_t bytes;
};

/// Kernels read the first `inputs` extents while they write the rest, so each of those must be apart from
/// all.
void require_apart(std::span<const Extent> extents, std::size_t inputs);

}  // namespace convolt
