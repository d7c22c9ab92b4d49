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

  /// For the chain that was issued last, if any. Only then may A's registers be written again.
  __forceinline__ void wait() {
    ptx::wait_for_wgmma<0>();
    ptx::pin(sums_);
  }

  /// Each of the lane's two rows has a factor.
  __forceinline__ void add_to(float (&acc)[form.n / 2], Floats<2> factors = {1, 1}) const {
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
      chain_.wait();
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

  __forceinline__ void finish() {
    chain_.wait();
    chain_.add_to(acc_.at[shape.m - 1]);
  }

 private:
  Accumulators<shape.m, shape.n / 8>& acc_;
  Chain<ptx::WgmmaForm{shape.n, ptx::WgmmaType::tf32}, shape.row_bytes, Order> chain_;
};

__forceinline__ void split_into_f16(float first, float second, unsigned& high, unsigned& low) {
  high = ptx::to_f16_pair(first, second);
  low = ptx::to_f16_pair(first - unpack<Storage::f16, 1>({high}, 0),
                         second - unpack<Storage::f16, 1>({high}, 1));
}

/// Two f16 terms keep 23 bits of any float down to 2^-17 of the largest that they are scaled for. This is the
/// range of two sets of floats, the even words and the odd. The top 16 bits of a magnitude order it well
/// enough, so the sets share each instruction, in the halves of a word.
struct F16Range {
  unsigned powers;  ///< The largest float's power of two.
  bool leaves_out;  ///< Some float of this lane's is too low, and not zero.

  /// `join(highest)` gives the highest of all the floats that are to share a scale with these.
  template <int count, class Join>
  __forceinline__ static F16Range of(const Words<4> (&floats)[count], const Join& join) {
    constexpr unsigned both = 0x10001, binade = 128;
    unsigned highest = 16 * binade * both;  // Any lower, and the scale would overflow.
    unsigned below_lowest = 0x7fff * both;
#pragma unroll
    for (int i = 0; i < 2 * count; ++i) {
      const unsigned* const pair = floats[i / 2].at + i % 2 * 2;
      const unsigned tops = pair_of(pair[0], pair[1], true) & 0x7fff * both;
      highest = ptx::max_halves(highest, tops);
      below_lowest =
          ptx::min_halves(below_lowest, ptx::add_halves(tops, 0xffff * both));  // Zero wraps around.
    }
    // What lies just under a power of two might round up to it.
    const unsigned powers = (join(highest) + both) & 0xff80 * both;
    return {powers, ptx::min_halves(below_lowest + (binades * binade + 1) * both, powers) != powers};
  }

  __forceinline__ float scale(int set) const { return __uint_as_float(((254 + top) << 23) - bits(set)); }
  __forceinline__ float unscale(int set) const { return __uint_as_float(bits(set) - (top << 23)); }
  /// The least magnitude in range. It is not positive if that is all of them.
  __forceinline__ float least(int set) const { return __uint_as_float(bits(set) - (binades << 23)); }

 private:
  static constexpr unsigned binades = 17;
  static constexpr unsigned top = 15;  ///< The exponent that the largest float is scaled to.

  __forceinline__ unsigned bits(int set) const { return set == 0 ? powers << 16 : powers & 0xffff0000U; }
};

/// Half the tensor cores' time of 3xTF32, and as many bits. f16 has little range, so each row of each K block
/// is scaled until its largest float is near 2^15. Floats too far below that are left for another pass over
/// the K block, with a scale of their own. The accumulators keep the scales of B's columns.
///
/// If `a.has_terms()`, its rows have been split already: `a.term(low, k_step)` loads them, and `a.factors()`
/// undoes their scales.
template <int n, class Order>
class F16x3Mma {
 public:
  static constexpr int parts = 1;

  __forceinline__ explicit F16x3Mma(Accumulators<1, n / 8>& acc) : acc_(acc) {}

  template <int, class A, class Release>
  __forceinline__ void add(const A& a, unsigned b, const Release& release) {
    bool is_first = true;
    bool leaves_out = false;
    F16Range range;
#pragma unroll 1
    do {
      ATerms terms[2];
      if (A::may_have_terms && a.has_terms()) {
        const Floats<2> factors = a.factors();
        chain_.wait();
        repeat<2>([&](int k) { terms[k] = {a.term(false, k), a.term(true, k)}; });
        add_chain(factors);
      } else {
        leaves_out = split(a, is_first, range, terms);
      }
#pragma unroll
      for (ATerms& each : terms) {
        static_assert(F16x3Layout::low_scale == 2048, "0x1000 is its reciprocal in f16");
        each.high_for_low =
            generate_words<4>([&](int w) { return ptx::multiply_f16_pairs(each.high.at[w], 0x10001000); });
      }
      chain_.issue(terms, b, is_first);
      release();
      is_first = false;
    } while (leaves_out);
  }

  __forceinline__ void finish() {
    chain_.wait();
    add_chain({});
  }

 private:
  /// Adds the chain that has ended, and notes the factors of the next.
  __forceinline__ void add_chain(const Floats<2>& next_factors) {
    chain_.add_to(acc_.at[0], factors_);
    factors_ = next_factors;
  }

  /// Makes the terms of the floats that lie below the pass before's `range`, and in range of the largest of
  /// those. True if the warpgroup leaves some out.
  template <class A>
  __forceinline__ bool split(const A& a, bool is_first, F16Range& range, ATerms (&terms)[2]) {
    // Word `w` of each tf32 fragment is in row `w % 2`.
    Words<4> floats[4];
    repeat<4>([&](int k) { floats[k] = a.fragment(0, k); });
    const auto update = [&](const auto& change) {
      repeat<4>([&](int k) {
        floats[k] = generate_words<4>(
            [&](int w) { return __float_as_uint(change(__uint_as_float(floats[k].at[w]), w % 2)); });
        ptx::pin(floats[k]);
      });
    };
    const auto keep = [&](bool lower) {
      update([&](float value, int row) { return (fabsf(value) < range.least(row)) == lower ? value : 0.0F; });
    };

    if (!is_first) keep(true);
    range = F16Range::of(floats, [](unsigned highest) {
#pragma unroll
      for (int mask = 1; mask < 4; mask *= 2)
        highest = ptx::max_halves(highest, __float_as_uint(ptx::shuffle_xor(__uint_as_float(highest), mask)));
      return highest;
    });
    // The vote tells the compiler that a whole warp takes the same path.
    const bool leaves_out = ptx::any_lane(
        ptx::sync_threads_any(warpgroup_barriers + warpgroup_index(), warpgroup_size, range.leaves_out));
    if (leaves_out) keep(false);
    update([&](float value, int row) { return value * range.scale(row); });

    chain_.wait();
    add_chain({range.unscale(0), range.unscale(1)});
    // A K step of f16 takes two fragments, in the order that F16x3Layout gives B.
    repeat<4>([&](int k) {
      ptx::pin(floats[k]);
      repeat<2>([&](int row) {
        split_into_f16(__uint_as_float(floats[k].at[row]), __uint_as_float(floats[k].at[row + 2]),
                       terms[k / 2].high.at[k % 2 * 2 + row], terms[k / 2].low.at[k % 2 * 2 + row]);
      });
    });
    return leaves_out;
  }

  Accumulators<1, n / 8>& acc_;
  Chain<ptx::WgmmaForm{n, ptx::WgmmaType::f16}, F16x3Layout::row_bytes, Order> chain_;
  Floats<2> factors_{};
};

}  // namespace convolt
