#pragma once

#include <memory>
#include <span>

#include "convolt/tensor.hpp"
#include "host/io/strided.hpp"

namespace convolt {

/// A tensor in host memory, with the type and strides that it has on the GPU. Converting and transposing a
/// large output would take longer than timing it, so it is verified as it lies.
class StoredTensor {
 public:
  StoredTensor(TensorSpec spec, std::shared_ptr<const char> bytes);

  /// By its index in row-major order.
  float operator()(std::int64_t index) const;

  // The rest are for a tensor with no gaps, and go by offsets in memory.

  void read(std::int64_t offset, std::span<float> values) const;
  /// The row-major index of the element there.
  std::int64_t index_at(std::int64_t offset) const;
  bool has_nan() const;

  const TensorSpec& spec() const { return spec_; }

 private:
  TensorSpec spec_;
  std::shared_ptr<const char> bytes_;
  Walk walk_;
};

/// How many elements to `read` at a time, so that they stay in the first-level cache.
inline constexpr std::int64_t block_elements = 4096;

}  // namespace convolt
