// Reading a tensor through strides: what transposing, slicing and broadcasting all come down to.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "convolt/types.hpp"

namespace convolt {

/// In elements, for row-major order.
Shape strides_of(const Shape& shape);

/// The strides that read a tensor of `shape` as one of `rank` axes that it broadcasts to.
Shape broadcast_strides(const Shape& shape, std::size_t rank);

/// Entry `i` of the result is `values[order[i]]`.
Shape reordered(const Shape& values, const std::vector<int>& order);

/// A row-major walk over a shape, whose elements lie `strides` apart in some source.
class Walk {
 public:
  Walk(const Shape& shape, const Shape& strides);

  /// Where in the source element `index` of the walk lies.
  std::int64_t offset(std::int64_t index) const;

  /// Elements `first` to `first + count` of the walk.
  template <class From, class To>
  void read(const From* source, std::int64_t first, std::int64_t count, To* out) const {
    const Run inner = runs_.back();
    for (std::int64_t done = 0; done < count;) {
      const From* in = source + offset(first + done);
      const std::int64_t length = std::min(count - done, inner.size - (first + done) % inner.size);
      for (std::int64_t i = 0; i < length; ++i) out[done + i] = in[i * inner.stride];
      done += length;
    }
  }

  /// The whole walk, in an order that suits the cache.
  void read_all(const float* source, float* out) const;

 private:
  /// One axis, or several that are adjacent in the source too.
  struct Run {
    std::int64_t size;
    std::int64_t stride;
    std::int64_t out_stride;
  };

  static void copy_block(std::vector<Run>& runs, std::int64_t count, const float* source, float* out);
  static void copy_nested(const Run* run, const Run* last, const float* source, float* out);

  std::vector<Run> runs_;
  std::int64_t count_;
};

}  // namespace convolt
