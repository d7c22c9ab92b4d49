// Loops and divisions that the compiler can see through.
#pragma once

#include "cuda/core/launch.hpp"
#include "cuda/ptx/warp.cuh"

namespace convolt {

template <int number>
struct Constant {
  static constexpr int value = number;
  constexpr operator int() const { return number; }
};

/// A config is a template argument by reference, to a constexpr object. By value, NVRTC 13.2 and later load
/// it from global memory wherever a member function takes its address. This makes such an object of a
/// temporary.
template <auto value>
constexpr auto constant = value;

/// Calls `body` with `Constant<0>` to `Constant<count - 1>`, for where an index must be a constant
/// expression.
template <int count, int first = 0, class Body>
__forceinline__ void repeat(Body&& body) {
  if constexpr (first < count) {
    body(Constant<first>{});
    repeat<count, first + 1>(body);
  }
}

template <bool wide>
struct IndexOf {
  using Type = int;
};
template <>
struct IndexOf<true> {
  using Type = Offset;
};

/// 64-bit arithmetic costs twice the registers and instructions, so only tensors that need it get it.
template <bool wide>
using IndexType = typename IndexOf<wide>::Type;

/// Divides `rest`, which is not negative, by `size` and returns the remainder.
template <class Index>
__forceinline__ Index divmod(Index& rest, const FastDivisor& size) {
  const Index whole = rest;
  if constexpr (sizeof(Index) == 8) {
    rest = whole / size.value;
  } else {
    rest = static_cast<Index>(__umulhi(2U * whole, size.multiplier) >> size.shift);
  }
  return whole - rest * static_cast<Index>(size.value);
}

template <class Index>
__forceinline__ Index divmod(Index& rest, Offset size) {
  const Index whole = rest;
  if constexpr (sizeof(Index) == 8) {
    rest = whole / size;
  } else {
    rest = static_cast<Index>(static_cast<unsigned>(whole) / static_cast<unsigned>(size));
  }
  return whole - rest * static_cast<Index>(size);
}

/// Whether `0 <= index < size`, in one comparison.
template <class Index>
__forceinline__ bool within(Index index, Offset size) {
  if constexpr (sizeof(Index) == 8) {
    return static_cast<unsigned long long>(index) < static_cast<unsigned long long>(size);
  } else {
    return static_cast<unsigned>(index) < static_cast<unsigned>(size);
  }
}

__forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__forceinline__ int block_index() { return static_cast<int>(blockIdx.x); }
__forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
__forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }

/// Programmatic dependent launch (PDL): from sm_90 on, a launch may start while the one before still runs, so
/// every thread calls this before it touches global memory, constants apart. Releasing the next launch only
/// after the wait keeps it from overlapping two.
__forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  ptx::wait_for_earlier_grid();
  ptx::release_later_grid();
#endif
}

/// Calls `load`, which starts loading weights, and waits. Constant ones come first.
template <bool is_constant, class Load>
__forceinline__ void pdl_wait_and_load(const Load& load) {
  if constexpr (!is_constant) pdl_wait();
  load();
  if constexpr (is_constant) pdl_wait();
}

}  // namespace convolt
