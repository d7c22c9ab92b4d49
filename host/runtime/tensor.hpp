// Between the host's row-major floats and the bytes that a tensor has on the GPU.
#pragma once

#include <span>

#include "convolt/tensor.hpp"

namespace convolt {

/// Both throw InputError if the spec has gaps. The raw side has `spec.bytes()`.
void to_device_bytes(std::span<const float> values, const TensorSpec& spec, void* bytes);
void from_device_bytes(const void* bytes, const TensorSpec& spec, std::span<float> values);

}  // namespace convolt
