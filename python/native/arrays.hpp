// Tensors as they cross to and from Python. The Python layer has checked whose memory they are in.
#pragma once

#include <nanobind/ndarray.h>

#include "convolt/tensor.hpp"
#include "python/native/bindings.hpp"

namespace convolt::python {

/// A DLPack capsule or a NumPy array.
using Array = nb::ndarray<nb::ro>;

/// A stream's address.
using StreamHandle = std::uintptr_t;

inline Stream stream_of(StreamHandle handle) { return reinterpret_cast<Stream>(handle); }

TensorRef ref_of(const Array& array);

/// Copies a tensor in host memory, whatever its strides.
HostTensor read_host(const TensorRef& tensor);

/// A NumPy array that takes over the values.
nb::object to_numpy(HostTensor tensor);

}  // namespace convolt::python
