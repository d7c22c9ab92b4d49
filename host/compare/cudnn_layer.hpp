// What cuDNN's two APIs share: the library, an operation in its terms, and the means to run one.
#pragma once

#include <cudnn.h>

#include "host/tune/autotune.hpp"

/// Calls a function of cuDNN, and throws MachineError if it fails.
#define CONVOLT_CUDNN(function, ...) \
  ::convolt::cudnn::check(CONVOLT_TRY_CUDNN(function, __VA_ARGS__), #function)
#define CONVOLT_TRY_CUDNN(function, ...) CONVOLT_SYMBOL(::convolt::cudnn::library(), function)(__VA_ARGS__)

namespace convolt::cudnn {

const Library& library();
void check(cudnnStatus_t status, const char* function);

/// Every shape has two or three spatial axes. A transposed convolution is the data gradient of the
/// convolution that goes the other way, and the window is that one's.
struct Layer {
  /// Throws InputError, saying why, if cuDNN cannot express it.
  explicit Layer(const Operation& operation);

  bool is_pool() const { return w.empty(); }
  TensorSpec filter(Layout layout) const { return tensor_spec(w, x.dtype, layout); }
  /// The tensor that the windows slide over, and the one with an element for each window.
  const TensorSpec& covered() const { return transposed ? y : x; }
  const TensorSpec& windows() const { return transposed ? x : y; }

  cudnnDataType_t type;
  TensorSpec x, y;
  Shape w;
  Shape kernel, stride, dilation, pad_begin, pad_end;
  std::int64_t groups = 1;
  bool transposed = false;
  op::Pool::Mode pool_mode{};
};

/// A layer with its filter on the GPU in one layout.
struct Stage {
  Layer layer;
  Layout filter_layout;
  std::shared_ptr<cudnnContext> handle;
  DeviceBuffer workspace;
  Rotation filters;  ///< Needed only to run.

  /// The handle, on the run's stream.
  cudnnHandle_t on(const RunArgs& run_args) const;
  /// Throws MachineError if the workspace is smaller.
  void require_workspace(std::int64_t bytes) const;
  std::string name(std::string_view api, std::string_view plan) const;
};

}  // namespace convolt::cudnn
