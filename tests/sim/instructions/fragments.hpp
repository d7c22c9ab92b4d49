// How mma.sync and wgmma spread a tile over a warp's registers. Lane 4g + t holds parts of rows g and g + 8.
#pragma once

#include "tests/sim/machine/machine.hpp"
#include "tests/sim/machine/tensor_core.hpp"

namespace convolt::sim {

inline void require_whole_warp(const Warp& w) {
  expect(w.active == all_lanes, "it needs all 32 lanes, but only {:#010x} execute it", w.active);
}

/// With `halves` 2, the registers of A: word t of rows g and g + 8, then word t + 4. With 1, those of B.
template <u32 halves>
PackedTile read_fragment(const Warp& w, const std::vector<RowId>& rows) {
  PackedTile tile = {};
  for (u32 i = 0; i < rows.size(); ++i) {
    const Row& words = w.file[rows[i]];
    for (u32 t = 0; t < 4; ++t) {
      for (u32 g = 0; g < 8; ++g) tile[i / halves * 4 + t][i % halves * 8 + g] = words[4 * g + t];
    }
  }
  return tile;
}

/// Four registers hold columns 2t and 2t + 1 of row g, then of row g + 8.
template <class Visit>
void for_each_sum(const Warp& w, const RowId* rows, Sums& sums, Visit visit) {
  for (u32 i = 0; i < 4; ++i) {
    Row& words = w.file[rows[i]];
    for (u32 t = 0; t < 4; ++t) {
      for (u32 g = 0; g < 8; ++g) visit(sums[2 * t + i % 2][i / 2 * 8 + g], words[4 * g + t]);
    }
  }
}

inline Sums read_sums(const Warp& w, const RowId* rows) {
  Sums sums;
  for_each_sum(w, rows, sums, [](float& sum, u32 word) { sum = std::bit_cast<float>(word); });
  return sums;
}

inline void write_sums(Warp& w, const RowId* rows, Sums& sums) {
  for_each_sum(w, rows, sums, [](float sum, u32& word) { word = std::bit_cast<u32>(sum); });
}

}  // namespace convolt::sim
