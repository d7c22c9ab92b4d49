// Which lane holds which element of an MMA's operands, for mma.sync and for each warp of a wgmma. A warp is
// eight quads of four lanes. A K step is the 32 bytes of K that one instruction multiplies. Lane t of quad q:
//
//   accumulators, 16 x 8        A, 16 x 8 words            B, 8 words x 8
//      column  2t  2t + 1         word  t   t + 4          column  q
//   row q       0    1        row q     0     2         word t     0
//   row q + 8   2    3        row q + 8 1     3         word t + 4 1
#pragma once

#include "cuda/core/vector.cuh"
#include "cuda/ptx/mma.cuh"

namespace convolt {

constexpr int mma_k_bytes = 32;

__forceinline__ int quad_index() { return lane_index() / 4; }
__forceinline__ int lane_in_quad() { return lane_index() % 4; }

/// Where the lane's `nth` row lies in its warp's tile.
__forceinline__ int fragment_row(int nth) { return 8 * nth + quad_index(); }

/// Likewise its `nth` column. A weight layout may permute N, so that a lane has `vector` columns in a row.
template <int vector = 2>
__forceinline__ int fragment_column(int nth) {
  return (nth / vector * 4 + lane_in_quad()) * vector + nth % vector;
}

/// A lane's share of `m` by `n` fragments: `2 * m` rows by `2 * n` columns.
template <int m, int n>
struct Accumulators {
  float at[m][4 * n] = {};

  __forceinline__ float& operator()(int row, int column) {
    return at[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2];
  }
  /// The four of fragment `i * n + j`.
  __forceinline__ float* fragment(int number) { return at[number / n] + number % n * 4; }
};

/// The operands of one K step.
template <int m, int n>
struct Fragments {
  Words<4> a[m];
  Words<2> b[n];
};

/// To load a K-major A fragment, each lane gives ldmatrix the address of one half of one row.
__forceinline__ int ldmatrix_row() { return lane_index() % 16; }
__forceinline__ int ldmatrix_half() { return lane_index() / 16; }

/// From the address of that half, or with `chunks` of 1 half a K step and zeros.
template <int chunks>
__forceinline__ Words<4> load_a_chunks(unsigned address) {
  const Words<2 * chunks> words = ptx::load_matrices<2 * chunks>(address);
  return generate_words<4>([&](int i) { return i < 2 * chunks ? words.at[i % (2 * chunks)] : 0; });
}

/// Loads K-major B fragments. `address(column, half)` gives the chunk with half of a column's K step.
template <int n, class Address>
__forceinline__ void load_b_fragments(const Address& address, Words<2> (&b)[n]) {
  const int lane = lane_index();
#pragma unroll
  for (int j = 0; j + 1 < n; j += 2) {
    const Words<4> both = ptx::load_matrices<4>(address(8 * j + lane / 16 * 8 + lane % 8, lane / 8 % 2));
    b[j] = {both.at[0], both.at[1]};
    b[j + 1] = {both.at[2], both.at[3]};
  }
  if constexpr (n % 2 == 1) b[n - 1] = ptx::load_matrices<2>(address(8 * (n - 1) + lane % 8, lane / 8 % 2));
}

/// The offset of a chunk in a tile with an XOR swizzle, as TMA and wgmma have it: one chunk of eight
/// successive rows covers every bank.
template <int row_bytes>
__forceinline__ unsigned swizzled(unsigned row, unsigned chunk) {
  static_assert(row_bytes == 32 || row_bytes == 64 || row_bytes % 128 == 0, "rows must tile the banks");
  constexpr unsigned period = lesser(row_bytes / chunk_bytes, 8);
  return row * row_bytes + (chunk ^ (row / (8 / period) % period)) * chunk_bytes;
}

}  // namespace convolt
