// One convolution or pool in one call. Plans are remembered; the filter is read afresh on every call.
// Shapes are [batch, channels, spatial...], tensors may have any strides, and the work is queued on `stream`.
#pragma once

#include "convolt/options.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

/// The exact output, channels-last if `x` is. Needs no GPU.
CONVOLT_API TensorSpec conv_output(const TensorSpec& x, const Shape& w, const ConvOptions& options = {});
CONVOLT_API TensorSpec pool_output(const TensorSpec& x, const PoolOptions& options);

/// These write to a given output, which overlaps no input. They may be captured in a CUDA graph.
CONVOLT_API void conv_into(const TensorRef& y, const TensorRef& x, const TensorRef& w,
                           const TensorRef* bias = nullptr, const ConvOptions& options = {},
                           Stream stream = nullptr);
CONVOLT_API void pool_into(const TensorRef& y, const TensorRef& x, const PoolOptions& options,
                           Stream stream = nullptr);

/// These allocate the output.
CONVOLT_API Tensor conv(const TensorRef& x, const TensorRef& w, const ConvOptions& options = {},
                        Stream stream = nullptr);
CONVOLT_API Tensor conv(const TensorRef& x, const TensorRef& w, const TensorRef& bias,
                        const ConvOptions& options = {}, Stream stream = nullptr);
CONVOLT_API Tensor pool(const TensorRef& x, const PoolOptions& options, Stream stream = nullptr);

}  // namespace convolt
