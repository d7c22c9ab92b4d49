// One convolution or pool in one call. Plans are remembered; the filter is read afresh on every call.
// Shapes are [batch, channels, spatial...], tensors may have any strides, and the work is queued on `stream`.
#pragma once

#include <functional>

#include "convolt/options.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

/// The exact output, channels-last if `x` is. Needs no GPU.
CONVOLT_API TensorSpec conv_output(const TensorSpec& x, const Shape& w, const ConvOptions& options = {});
CONVOLT_API TensorSpec pool_output(const TensorSpec& x, const PoolOptions& options);

/// Gives a call its scratch memory: that many bytes on the call's GPU, aligned to 256, which nothing else
/// uses until the stream has done the call's work. A call asks once, or not at all.
using ScratchAllocator = std::function<void*(std::int64_t bytes)>;

/// These write to a given output, which overlaps no input. They may be captured in a CUDA graph.
/// With no `scratch` they use memory of convolt's.
CONVOLT_API void conv_into(const TensorRef& y, const TensorRef& x, const TensorRef& w,
                           const TensorRef* bias = nullptr, const ConvOptions& options = {},
                           Stream stream = nullptr, const ScratchAllocator& scratch = {});
CONVOLT_API void pool_into(const TensorRef& y, const TensorRef& x, const PoolOptions& options,
                           Stream stream = nullptr, const ScratchAllocator& scratch = {});

/// These allocate the output.
CONVOLT_API Tensor conv(const TensorRef& x, const TensorRef& w, const ConvOptions& options = {},
                        Stream stream = nullptr);
CONVOLT_API Tensor conv(const TensorRef& x, const TensorRef& w, const TensorRef& bias,
                        const ConvOptions& options = {}, Stream stream = nullptr);
CONVOLT_API Tensor pool(const TensorRef& x, const PoolOptions& options, Stream stream = nullptr);

}  // namespace convolt
