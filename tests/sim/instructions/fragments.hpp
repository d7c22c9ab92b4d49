// How mma.sync and wgmma spread a tile over a warp's registers. Lane 4g + t holds parts of rows g and g + 8.
#pragma once

#include <utility>

#include "tests/sim/machine/machine.hpp"
#include "tests/sim/machine/tensor_core.hpp"

namespace convolt::sim {

inline void require_whole_warp(const Warp& w) {
  expect(w.active == all_lanes, "it needs all 32 lanes, but only {:#010x} execute it", w.active);
}

/// Element i of the result is element from(i) of the pair. A fixed shuffle, since the compiler would
/// otherwise move the values one at a time.
template <auto from, class Vector>
[[gnu::always_inline]] inline std::array<Vector, 2> shuffled(const std::array<Vector, 2>& pair) {
  constexpr u32 count = sizeof pair[0] / sizeof pair[0][0];
  return [&]<u32... i>(std::integer_sequence<u32, i...>) __attribute__((always_inline)) {
    return std::array<Vector, 2>{__builtin_shufflevector(pair[0], pair[1], from(i)...),
                                 __builtin_shufflevector(pair[0], pair[1], from(count + i)...)};
  }(std::make_integer_sequence<u32, count>{});
}

/// An 8x8 matrix of 16-bit values, row after row, is also a register: lane 4g + t has word t of row g.
inline Row transposed(const Row& matrix) {
  using Shorts = u16 __attribute__((vector_size(64)));
  return std::bit_cast<Row>(
      shuffled<[](u32 i) { return i % 8 * 8 + i / 8; }>(std::bit_cast<std::array<Shorts, 2>>(matrix)));
}

using ColumnPair = std::array<Column, 2>;

/// From (a, b) and (c, d), each of 8 values, makes (a, c) and (b, d).
[[gnu::always_inline]] inline ColumnPair exchange_halves(Column first, Column second) {
  return shuffled<[](u32 i) { return i % 8 + i / 16 * 8 + i / 8 % 2 * 16; }>(ColumnPair{first, second});
}

/// The registers of rows g and of rows g + 8 hold four columns, which go to every `pitch`th of `columns`.
[[gnu::always_inline]] inline void to_columns(const Row& upper, const Row& lower, Column* columns,
                                              size_t pitch) {
  constexpr auto by_column = [](u32 i) { return i % 8 * 4 + i / 8; };
  const ColumnPair top = shuffled<by_column>(load<ColumnPair>(&upper)),
                   bottom = shuffled<by_column>(load<ColumnPair>(&lower));
#pragma GCC unroll 2
  for (size_t i = 0; i < 2; ++i) {
    const ColumnPair pair = exchange_halves(top[i], bottom[i]);
    columns[2 * i * pitch] = pair[0];
    columns[(2 * i + 1) * pitch] = pair[1];
  }
}

[[gnu::always_inline]] inline void from_columns(const Column* columns, size_t pitch, Row& upper, Row& lower) {
  constexpr auto by_row = [](u32 i) { return i % 4 * 8 + i / 4; };
  const ColumnPair left = exchange_halves(columns[0], columns[pitch]),
                   right = exchange_halves(columns[2 * pitch], columns[3 * pitch]);
  upper = std::bit_cast<Row>(shuffled<by_row>(ColumnPair{left[0], right[0]}));
  lower = std::bit_cast<Row>(shuffled<by_row>(ColumnPair{left[1], right[1]}));
}

/// A's registers hold word t of rows g and g + 8, then word t + 4. A short product has only the first two.
inline Columns read_left(const Warp& w, const std::vector<RowId>& rows) {
  Columns words;
  to_columns(w.file[rows[0]], w.file[rows[1]], words.data(), 1);
  const bool is_short = rows.size() == 2;
  to_columns(w.file[is_short ? no_row : rows[2]], w.file[is_short ? no_row : rows[3]], &words[4], 1);
  return words;
}

/// Four registers hold columns 2t and 2t + 1 of row g, then of row g + 8.
inline Columns read_sums(const Warp& w, const RowId* rows) {
  Columns sums;
  for (size_t i = 0; i < 2; ++i) to_columns(w.file[rows[i]], w.file[rows[i + 2]], &sums[i], 2);
  return sums;
}

inline void write_sums(Warp& w, const RowId* rows, const Columns& sums) {
  for (size_t i = 0; i < 2; ++i) from_columns(&sums[i], 2, w.file[rows[i]], w.file[rows[i + 2]]);
}

}  // namespace convolt::sim
