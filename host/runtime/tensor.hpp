// Between the host's row-major floats and the bytes that a tensor has on the GPU.
#pragma once

#include "convolt/tensor.hpp"

namespace convolt {

/// Both throw InputError if the spec has gaps. The raw side has `spec.bytes()`.
void to_device_bytes(const HostTensor& tensor, const TensorSpec& spec, void* bytes);
HostTensor from_device_bytes(const void* bytes, const TensorSpec& spec);

}  // namespace convolt
