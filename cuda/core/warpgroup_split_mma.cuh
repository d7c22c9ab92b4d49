// f32 on wgmma, as three products of a high and a low term. The tensor cores add a chain of at most 32
// channels, small terms first (see WarpMma). A warpgroup loads the next A while its chain is in flight.
#pragma once

#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/core/weight_layout.hpp"
#include "cuda/ptx/math.cuh"

namespace convolt {

/// Warpgroups that ask for the tensor cores together get them interleaved, finish together, and leave them
/// idle together. In ping-pong order, one multiplies while the others do their own arithmetic.
template <int warpgroups>
struct PingPong {
  /// Before the block's first MMA, and after its last.
  __forceinline__ static void open() {
    if (warpgroup_index() == warpgroups - 1) pass();
  }
  __forceinline__ static void close() {
    if (warpgroup_index() == 0) wait();
  }
  __forceinline__ static void wait() {
    if constexpr (warpgroups > 1)
      ptx::sync_threads(ping_pong_barriers + warpgroup_index(), 2 * warpgroup_size);
  }
  __forceinline__ static void pass() {
    if constexpr (warpgroups > 1)
      ptx::arrive_at_threads(ping_pong_barriers + (warpgroup_index() + 1) % warpgroups, 2 * warpgroup_size);
  }
};

/// The terms of a K step of A, by what they multiply.
struct ATerms {
  Words<4> high;
  Words<4> low;
  Words<4> high_for_low;  ///< Meets B's low term.
};

/// The sums of one chain. In a B stage, the low terms follow the high terms.
template <ptx::WgmmaForm form, int row_bytes, class Order>
class Chain {
 public:
  static constexpr int k_steps = row_bytes / mma_k_bytes;

  __forceinline__ void issue(ATerms (&a)[k_steps], unsigned b, bool in_order = true) {
#pragma unroll
    for (ATerms& each : a) {
      ptx::pin(each.high);
      ptx::pin(each.low);
      if constexpr (form.type != ptx::WgmmaType::tf32) ptx::pin(each.high_for_low);
    }
    ptx::pin(sums_);
    if (in_order) Order::wait();
    ptx::fence_wgmma();
#pragma unroll
    for (int k = 0; k < k_steps; ++k) {
      ptx::wgmma<form>(sums_, a[k].low, describe_k_step<row_bytes>(b, k), k > 0);
      ptx::wgmma<form>(sums_, form.type == ptx::WgmmaType::tf32 ? a[k].high : a[k].high_for_low,
                       describe_k_step<row_bytes>(b, k) + form.n * row_bytes);
    }
#pragma unroll
    for (int k = 0; k < k_steps; ++k) ptx::wgmma<form>(sums_, a[k].high, describe_k_step<row_bytes>(b, k));
    ptx::commit_wgmma();
    if (in_order) Order::pass();
  }

  /// Waits for the chain that was issued last, if any. Each of the lane's two rows has a factor.
  __forceinline__ void add_to(float (&acc)[form.n / 2], Floats<2> factors = {1, 1}) {
    ptx::wait_for_wgmma<0>();
    ptx::pin(sums_);
#pragma unroll
    for (int e = 0; e < form.n / 2; ++e) acc[e] = fmaf(sums_[e], factors.at[e / 2 % 2], acc[e]);
  }

 private:
  float sums_[form.n / 2] = {};
};

template <WarpgroupShape shape, class Order, int parts_of_k_block = 1>
class Tf32x3Mma {
 public:
  static constexpr int parts = parts_of_k_block;

  __forceinline__ explicit Tf32x3Mma(Accumulators<shape.m, shape.n / 8>& acc) : acc_(acc) {}

  template <int part, class A, class Release>
  __forceinline__ void add(const A& a, unsigned b, const Release& release) {
    constexpr int k_steps = shape.row_bytes / mma_k_bytes;
#pragma unroll
    for (int i = 0; i < shape.m; ++i) {
      Words<4> floats[k_steps];
#pragma unroll
      for (int k = 0; k < k_steps; ++k) floats[k] = a.fragment(i, part * k_steps + k);
      chain_.add_to(acc_.at[(i + shape.m - 1) % shape.m]);
      ATerms terms[k_steps];
#pragma unroll
      for (int k = 0; k < k_steps; ++k) {
        ptx::pin(floats[k]);
        const Tf32Pair<4> pair(floats[k]);
        terms[k] = {pair.high, pair.low};
      }
      chain_.issue(terms, b);
      if (i == 0) release();
    }
  }

  __forceinline__ void finish() { chain_.add_to(acc_.at[shape.m - 1]); }

 private:
  Accumulators<shape.m, shape.n / 8>& acc_;
  Chain<ptx::WgmmaForm{shape.n, ptx::WgmmaType::tf32}, shape.row_bytes, Order> chain_;
};

/// A lane's share of two rows of 32 floats, as four tf32 fragments: word `w` of each is in row `w % 2`.
class FloatRows {
 public:
  template <class A>
  __forceinline__ explicit FloatRows(const A& a) {
#pragma unroll
    for (int k = 0; k < 4; ++k) words_[k] = a.fragment(0, k);
  }

  /// Two f16 terms keep 23 bits of any float down to 2^-17 of the largest that they are scaled for.
  struct Range {
    static constexpr unsigned binades = 17;
    /// For each row, in a half: the top 16 bits of the largest float's power of two.
    unsigned powers;
    bool leaves_out;  ///< Some float of this lane's is lower, and not zero.

    /// That power times 2^exponent, or 2^exponent over it.
    __forceinline__ Floats<2> times(int exponent) const {
      return generate_floats<2>([&](int row) { return __uint_as_float(bits(row) + exponent * (1U << 23)); });
    }
    __forceinline__ Floats<2> into(int exponent) const {
      return generate_floats<2>(
          [&](int row) { return __uint_as_float((254U + exponent << 23) - bits(row)); });
    }
    __forceinline__ unsigned bits(int row) const { return row == 0 ? powers << 16 : powers & 0xffff0000U; }
  };

  /// The top 16 bits of a magnitude order it well enough, so both rows share each instruction.
  __forceinline__ Range range() const {
    constexpr unsigned both = 0x10001, binade = 128;
    unsigned highest = 16 * binade * both;  // Any lower, and the scale would overflow.
    unsigned below_lowest = 0x7fff * both;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned tops =
          pair_of(words_[i / 2].at[i % 2 * 2], words_[i / 2].at[i % 2 * 2 + 1], true) & 0x7fff * both;
      highest = ptx::max_halves(highest, tops);
      below_lowest =
          ptx::min_halves(below_lowest, ptx::add_halves(tops, 0xffff * both));  // Zero wraps around.
    }
#pragma unroll
    for (int mask = 1; mask < 4; mask *= 2)
      highest = ptx::max_halves(highest, __float_as_uint(ptx::shuffle_xor(__uint_as_float(highest), mask)));
    // What lies just under a power of two might round up to it.
    const unsigned powers = (highest + both) & 0xff80 * both;
    return {powers, ptx::min_halves(below_lowest + (Range::binades * binade + 1) * both, powers) != powers};
  }

  /// Keeps the floats that are below their row's limit in magnitude, or those that are not.
  __forceinline__ void keep(bool below, const Floats<2>& limits) {
    update([&](float value, int row) { return (fabsf(value) < limits.at[row]) == below ? value : 0.0F; });
  }
  __forceinline__ void scale(const Floats<2>& factors) {
    update([&](float value, int row) { return value * factors.at[row]; });
  }

  /// A K step of f16 takes two fragments, in the order that F16x3Layout gives B.
  __forceinline__ ATerms split(int k_step) {
    constexpr unsigned over_low_scale = 0x1000 * 0x10001;
    static_assert(F16x3Layout::low_scale == 2048, "0x1000 is its reciprocal in f16");
    ATerms terms;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      Words<4>& words = words_[2 * k_step + w / 2];
      if (w % 2 == 0) ptx::pin(words);
      const float pair[] = {__uint_as_float(words.at[w % 2]), __uint_as_float(words.at[w % 2 + 2])};
      const Words<1> high = pack<Storage::f16, 2>(pair);
      terms.high.at[w] = high.at[0];
      terms.low.at[w] =
          ptx::to_f16_pair(pair[0] - unpack<Storage::f16>(high, 0), pair[1] - unpack<Storage::f16>(high, 1));
      terms.high_for_low.at[w] = ptx::multiply_f16_pairs(high.at[0], over_low_scale);
    }
    return terms;
  }

 private:
  template <class Change>
  __forceinline__ void update(const Change& change) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      words_[k] = generate_words<4>(
          [&](int w) { return __float_as_uint(change(__uint_as_float(words_[k].at[w]), w % 2)); });
      ptx::pin(words_[k]);
    }
  }

  Words<4> words_[4];
};

/// Half the tensor cores' time of 3xTF32, and as many bits. f16 has little range, so each row of each K block
/// is scaled until its largest float is near 2^15. Floats too far below that are left for another pass over
/// the K block, with a scale of their own. The accumulators keep the scales of B's columns.
template <int n, class Order>
class F16x3Mma {
 public:
  static constexpr int parts = 1;

  __forceinline__ explicit F16x3Mma(Accumulators<1, n / 8>& acc) : acc_(acc) {}

  template <int, class A, class Release>
  __forceinline__ void add(const A& a, unsigned b, const Release& release) {
    bool is_first = true;
    bool leaves_out;
    Floats<2> limits;
#pragma unroll 1
    do {
      FloatRows rows(a);
      if (!is_first) rows.keep(true, limits);
      const FloatRows::Range range = rows.range();
      limits = range.times(-static_cast<int>(range.binades));
      leaves_out = ptx::any_lane(
          ptx::sync_threads_any(warpgroup_barriers + warpgroup_index(), warpgroup_size, range.leaves_out));
      if (leaves_out) rows.keep(false, limits);
      rows.scale(range.into(15));

      chain_.add_to(acc_.at[0], unscale_);
      unscale_ = range.times(-15);
      ATerms terms[] = {rows.split(0), rows.split(1)};
      chain_.issue(terms, b, is_first);
      release();
      is_first = false;
    } while (leaves_out);
  }

  __forceinline__ void finish() { chain_.add_to(acc_.at[0], unscale_); }

 private:
  Accumulators<1, n / 8>& acc_;
  Chain<ptx::WgmmaForm{n, ptx::WgmmaType::f16}, F16x3Layout::row_bytes, Order> chain_;
  Floats<2> unscale_{};
};

}  // namespace convolt
