#pragma once

#include "host/families/view.hpp"
#include "host/runtime/guarded.hpp"

namespace convolt {

constexpr DType dtype_of(Storage type) {
  return type == Storage::f16 ? f16 : type == Storage::bf16 ? bf16 : f32;
}

/// Seeded values in all the memory that a view spans, whatever its strides.
class SeededView {
 public:
  /// With a `step`, values are multiples of it.
  SeededView(View view, std::uint64_t seed, float step);

  /// By its index in row-major order.
  float at(std::int64_t index) const;
  HostTensor row_major() const;

  /// That memory on a GPU, and how many bytes into it the view's first element lies.
  GuardedTensor upload(int device) const;
  std::int64_t origin_bytes() const { return origin_ * bytes_of(view_.type); }

 private:
  View view_;
  std::int64_t origin_;
  HostTensor values_;
  std::unique_ptr<char[]> bytes_;  ///< The values, in the view's type.
};

/// Rounds each value to a multiple of `step`, unless that is zero.
HostTensor in_steps(HostTensor tensor, float step);

}  // namespace convolt
