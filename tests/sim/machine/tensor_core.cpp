#include "tests/sim/machine/tensor_core.hpp"

#include <cmath>

#include "tests/sim/machine/floats.hpp"

namespace convolt::sim {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Ints = s32 __attribute__((vector_size(64)));
using Doubles = double __attribute__((vector_size(128)));
using Longs = s64 __attribute__((vector_size(128)));

// The vector path works in float32, which is exact while exponents are moderate. Any other value gets an
// exponent so large that it shows in the maximum, and its sums are redone by exact_step.
constexpr s32 zero_exponent = -1000, extreme_exponent = 4000;
constexpr s32 moderate_factor = 50, moderate_sum = 100;

Ints exponents_of(Floats values, s32 moderate) {
  const Ints magnitude = std::bit_cast<Ints>(values) & 0x7fffffff, exponent = (magnitude >> 23) - 127;
  const Ints classified = exponent < -moderate  ? extreme_exponent
                          : exponent > moderate ? extreme_exponent
                                                : exponent;
  return magnitude == 0 ? zero_exponent : classified;
}

/// Subnormals are not normalised: they have their format's least exponent.
s32 least_exponent(Type::Kind format) { return format == Type::half ? -14 : -126; }

struct Step {
  u32 first, count;
  s32 fraction_bits;
};

[[gnu::noinline]] float exact_step(const Factors& a, u32 row, const Factors& b, u32 column, Step step,
                                   float sum) {
  const auto product = [&](u32 k) { return double{a.value[k][row]} * b.value[k][column]; };
  double plain = sum;
  for (u32 k = step.first; k < step.first + step.count; ++k) plain += product(k);
  if (!std::isfinite(plain)) return std::isnan(plain) ? float_of(0x7fffffff) : static_cast<float>(plain);

  const auto exponent = [](float value, s32 least) {
    return std::max(static_cast<s32>(bits_of(value) >> 23 & 0xff) - 127, least);
  };
  const s32 least = least_exponent(a.format);
  s32 top = sum == 0 ? -252 : exponent(sum, -126);
  for (u32 k = step.first; k < step.first + step.count; ++k) {
    if (product(k) != 0)
      top = std::max(top, exponent(a.value[k][row], least) + exponent(b.value[k][column], least));
  }
  const double scale = std::ldexp(1.0, step.fraction_bits - top);
  double total = 0.0 + std::trunc(sum * scale);
  for (u32 k = step.first; k < step.first + step.count; ++k) total += std::trunc(product(k) * scale);
  total /= scale;
  const auto nearest = static_cast<float>(total);
  return std::abs(total) < 0x1p128 && std::abs(nearest) > std::abs(total) ? std::nextafter(nearest, 0.0F)
                                                                          : nearest;
}

template <u32 count>
void vector_step(const Factors& a, const Factors& b, u32 first_column, Step step, Sums& sums) {
  std::array<Ints, 8> tops;
  Ints highest = {};
  const Sums before = sums;
  for (u32 n = 0; n < 8; ++n) {
    const u32 column = first_column + n;
    const auto sum = load<Floats>(&before[n]);
    Ints top = exponents_of(sum, moderate_sum);
#pragma GCC unroll 16
    for (u32 k = 0; k < count; ++k) {
      const Ints exponent = load<Ints>(&a.exponent[step.first + k]) + b.exponent[step.first + k][column];
      top = exponent > top ? exponent : top;
    }
    tops[n] = top;
    highest = top > highest ? top : highest;
    top = top < -moderate_sum ? -moderate_sum : top;
    top = top > moderate_sum ? moderate_sum : top;
    const auto scale = std::bit_cast<Floats>((127 + step.fraction_bits - top) << 23);
    // Sixteen terms can pass 31 bits, so there are two totals. Those of extreme values may wrap.
    using Totals = u32 __attribute__((vector_size(64)));
    const auto aligned = [&](Floats term) {
      return std::bit_cast<Totals>(__builtin_convertvector(term * scale, Ints));
    };
    std::array<Totals, 2> totals = {aligned(sum), Totals{}};
#pragma GCC unroll 16
    for (u32 k = 0; k < count; ++k) {
      totals[k % 2] += aligned(load<Floats>(&a.value[step.first + k]) * b.value[step.first + k][column]);
    }
    const Doubles total = __builtin_convertvector(std::bit_cast<Ints>(totals[0]), Doubles) +
                          __builtin_convertvector(std::bit_cast<Ints>(totals[1]), Doubles);
    const auto truncated = std::bit_cast<Doubles>(std::bit_cast<Longs>(total) & -(s64{1} << 29));
    const Floats result = __builtin_convertvector(truncated, Floats) *
                          std::bit_cast<Floats>((127 - step.fraction_bits + top) << 23);
    std::memcpy(&sums[n], &result, sizeof result);
  }
  s32 worst = 0;
  for (const s32 top : std::bit_cast<std::array<s32, 16>>(highest)) worst = std::max(worst, top);
  if (worst <= moderate_sum) return;
  for (u32 n = 0; n < 8; ++n) {
    for (u32 row = 0; row < 16; ++row) {
      if (tops[n][row] > moderate_sum)
        sums[n][row] = exact_step(a, row, b, first_column + n, step, before[n][row]);
    }
  }
}

}  // namespace

Factors::Factors(const PackedTile& words, Type::Kind format) : format(format) {
  const auto unpack = [&](auto widen) {
    for (size_t word = 0; word < 8; ++word) {
#pragma GCC ivdep
#pragma GCC unroll 1
      for (u32 row = 0; row < 16; ++row) {
        value[2 * word][row] = widen(words[word][row]);
        value[2 * word + 1][row] = widen(words[word][row] >> 16);
      }
    }
  };
  if (format == Type::half) unpack([](u32 bits) { return from_half(bits); });
  if (format == Type::bfloat) unpack([](u32 bits) { return from_bfloat(bits); });
  for (u32 k = 0; k < (format == Type::tf32 ? 8 : 16); ++k) {
    if (format == Type::tf32) {
      const Ints truncated = load<Ints>(&words[k]) & ~0x1fff;
      std::memcpy(&value[k], &truncated, sizeof truncated);
    }
    const Ints own = exponents_of(load<Floats>(&value[k]), moderate_factor),
               least = Ints{} + least_exponent(format);
    const Ints raised = own == zero_exponent ? own : own < least ? least : own;
    std::memcpy(&exponent[k], &raised, sizeof raised);
  }
}

void multiply_add(const Factors& a, const Factors& b, u32 column, u32 depth, u32 architecture, Sums& sums) {
  const bool is_hopper = architecture >= 90;
  const u32 count = std::min(depth, (is_hopper ? 16U : 8U) / (a.format == Type::tf32 ? 2 : 1));
  const auto run = count == 16 ? vector_step<16> : count == 8 ? vector_step<8> : vector_step<4>;
  for (u32 first = 0; first < depth; first += count)
    run(a, b, column, {first, count, is_hopper ? 25 : 24}, sums);
}

}  // namespace convolt::sim
