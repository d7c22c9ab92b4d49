// How mma.sync and wgmma spread a tile over a warp's registers. Lane 4g + t holds parts of rows g and g + 8.
#pragma once

#include "tests/sim/machine/machine.hpp"
#include "tests/sim/machine/tensor_core.hpp"

namespace convolt::sim {

inline void require_whole_warp(const Warp& w) {
  expect(w.active == all_lanes, "it needs all 32 lanes, but only {:#010x} execute it", w.active);
}

// Fixed shuffles, since the compiler would otherwise move these values one at a time.
using Words16 = u32 __attribute__((vector_size(64)));
using Shorts32 = u16 __attribute__((vector_size(64)));

/// Element i of the result is element from(i) of `a` followed by `b`.
template <auto from, class Vector>
[[gnu::always_inline]] inline Vector shuffled(Vector a, Vector b) {
  return [&]<u32... i>(std::integer_sequence<u32, i...>) {
    return __builtin_shufflevector(a, b, from(i)...);
  }(std::make_integer_sequence<u32, sizeof a / sizeof a[0]>{});
}

/// Permutes a register, seen as elements of type T.
template <class T, auto from>
[[gnu::always_inline]] inline Row permuted(const Row& row) {
  using Half = std::conditional_t<sizeof(T) == 4, Words16, Shorts32>;
  const auto [low, high] = std::bit_cast<std::array<Half, 2>>(row);
  return std::bit_cast<Row>(std::array{shuffled<from>(low, high),
                                       shuffled<[](u32 i) { return from(i + 64 / sizeof(T)); }>(low, high)});
}

/// An 8x8 matrix of 16-bit values, row after row, is also a register: lane 4g + t has word t of row g.
inline Row transposed(const Row& matrix) {
  return permuted<u16, [](u32 i) { return i % 8 * 8 + i / 8; }>(matrix);
}

/// Between lanes in the order 4g + t and the order 8t + g.
inline Row by_word(const Row& words) {
  return permuted<u32, [](u32 i) { return i % 8 * 4 + i / 8; }>(words);
}
inline Row by_row(const Row& words) {
  return permuted<u32, [](u32 i) { return i % 4 * 8 + i / 4; }>(words);
}

/// Puts a register's words t of rows g at tile[word + t][row + g].
inline void place_words(const Row& words, u32 word, u32 row, PackedTile& tile) {
  const Row sorted = by_word(words);
  for (size_t t = 0; t < 4; ++t) std::memcpy(&tile[word + t][row], &sorted[8 * t], 32);
}

/// With `halves` 2, the registers of A: word t of rows g and g + 8, then word t + 4. With 1, those of B.
template <u32 halves>
PackedTile read_fragment(const Warp& w, const std::vector<RowId>& rows) {
  PackedTile tile = {};
  for (u32 i = 0; i < rows.size(); ++i) place_words(w.file[rows[i]], i / halves * 4, i % halves * 8, tile);
  return tile;
}

/// Four registers hold columns 2t and 2t + 1 of row g, then of row g + 8.
inline Sums read_sums(const Warp& w, const RowId* rows) {
  Sums sums;
  for (size_t i = 0; i < 4; ++i) {
    const Row sorted = by_word(w.file[rows[i]]);
    for (size_t t = 0; t < 4; ++t) std::memcpy(&sums[2 * t + i % 2][i / 2 * 8], &sorted[8 * t], 32);
  }
  return sums;
}

inline void write_sums(Warp& w, const RowId* rows, const Sums& sums) {
  for (size_t i = 0; i < 4; ++i) {
    Row sorted;
    for (size_t t = 0; t < 4; ++t) std::memcpy(&sorted[8 * t], &sums[2 * t + i % 2][i / 2 * 8], 32);
    w.file[rows[i]] = by_row(sorted);
  }
}

}  // namespace convolt::sim
