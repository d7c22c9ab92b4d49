// Rows of a channels-first tensor are rarely aligned, but whole planes and bands of rows are contiguous. Such
// a span moves between global and shared memory in chunks, whatever the width of its rows.
#pragma once

#include "cuda/core/vector.cuh"

namespace convolt {

/// For a number of bytes that only the launch knows.
template <int threads>
__forceinline__ void copy_chunks(unsigned target, const char* source, int bytes) {
#pragma unroll 1
  for (int at = thread_index() * chunk_bytes; at < bytes; at += threads * chunk_bytes)
    ptx::copy_async<chunk_bytes>(target + at, source + at, true);
}

/// A range of global memory and its twin in shared memory, which is as far into a sector as it is.
template <int element_bytes, int threads>
class Span {
 public:
  /// `room` is a multiple of `sector_bytes`, and has that many bytes to spare.
  __forceinline__ Span(unsigned room, const char* first, int elements)
      : global_(first),
        shared_(room + reinterpret_cast<unsigned long long>(first) % sector_bytes),
        bytes_(elements * element_bytes),
        head_(lesser(static_cast<int>(-shared_ % sector_bytes), bytes_)),
        body_((bytes_ - head_) & -sector_bytes) {}

  /// Of the first element.
  __forceinline__ unsigned address() const { return shared_; }

  __forceinline__ void start_load() const {
    copy_chunks<threads>(shared_ + head_, global_ + head_, body_);
    for_ends(
        [&](int at) { store_bytes<element_bytes>(shared_ + at, load_bytes<element_bytes>(global_ + at)); });
  }

  __forceinline__ void copy_to_global() const {
    const auto move = [&](int at, auto bytes) {
      store_global<bytes>(const_cast<char*>(global_) + at, load_bytes<bytes>(shared_ + at));
    };
#pragma unroll 1
    for (int at = thread_index() * chunk_bytes; at < body_; at += threads * chunk_bytes)
      move(head_ + at, Constant<chunk_bytes>{});
    for_ends([&](int at) { move(at, Constant<element_bytes>{}); });
  }

 private:
  /// One warp takes the elements before the first whole sector and after the last.
  template <class Move>
  __forceinline__ void for_ends(const Move& move) const {
    const int nth = thread_index() * element_bytes;
    const int at = nth < head_ ? nth : nth + body_;
    if (at < bytes_) move(at);
  }

  const char* global_;
  unsigned shared_;
  int bytes_;
  int head_;
  int body_;
};

}  // namespace convolt
