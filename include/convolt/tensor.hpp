#pragma once

#include "convolt/device.hpp"

namespace convolt {

/// A tensor with no gaps, less its address.
struct TensorSpec {
  Shape shape;
  DType dtype = f32;
  Shape strides;  ///< In elements.

  std::int64_t bytes() const { return element_count(shape) * element_bytes(dtype); }
};

/// An input or output of a plan.
struct Port : TensorSpec {
  std::string name;
};

/// For a shape [batch, channels, spatial...], whatever the layout.
CONVOLT_API TensorSpec tensor_spec(Shape shape, DType dtype = f32, Layout layout = nchw);

/// A tensor in device or managed memory: `TensorRef{tensor_spec({1, 3, 224, 224}, f16, nhwc), pointer}`.
struct TensorRef : TensorSpec {
  void* data = nullptr;
  /// The GPU. Left at 0, it is the one that holds `data`.
  int device = 0;
  /// Keeps the memory of a Tensor that this was copied from. Empty for the caller's own memory.
  DeviceBuffer owner{};
};

/// A tensor that owns its GPU memory. Copies share that memory, and so do copies made as a TensorRef.
class CONVOLT_API Tensor : public TensorRef {
 public:
  Tensor() = default;
  /// With no values set.
  explicit Tensor(TensorSpec spec, int on_device = 0);
};

/// Both convert between the host's row-major floats and the tensor's type and strides. They are ordered on
/// the stream, and wait for it.
CONVOLT_API void upload(const HostTensor& values, const TensorRef& target, Stream stream = nullptr);
CONVOLT_API HostTensor download(const TensorRef& source, Stream stream = nullptr);

CONVOLT_API Tensor upload(const HostTensor& values, DType dtype = f32, Layout layout = nchw, int device = 0);

}  // namespace convolt
