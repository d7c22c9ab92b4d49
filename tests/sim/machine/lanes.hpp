#pragma once

#include <array>
#include <bit>

#include "tests/sim/base.hpp"

namespace convolt::sim {

constexpr u32 warp_size = 32;
constexpr u32 all_lanes = 0xffffffff;

template <class T>
struct alignas(64) Lanes : std::array<T, warp_size> {};

using Row = Lanes<u32>;

/// `for (const u32 lane : LanesOf{mask})`.
struct LanesOf {
  u32 mask;
  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  u32 operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const LanesOf&) const = default;
};

/// Calls `f` with the size of an access as a constant, which turns its copies and fills into single moves.
template <class F>
[[gnu::always_inline]] inline void with_size(u32 size, F f) {
  if (size == 16) return f(std::integral_constant<u32, 16>{});
  if (size == 4) return f(std::integral_constant<u32, 4>{});
  if (size == 8) return f(std::integral_constant<u32, 8>{});
  if (size == 2) return f(std::integral_constant<u32, 2>{});
  f(size);
}

/// A predicate is the lowest bit of each lane.
inline u32 true_lanes(const Row& predicate) {
  u32 mask = 0;
  for (u32 lane = 0; lane < warp_size; ++lane) mask |= (predicate[lane] & 1) << lane;
  return mask;
}

}  // namespace convolt::sim
