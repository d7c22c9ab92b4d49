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
// exponent so large that it shows in the maximum, and its sums are redone by scalar_step.
constexpr s32 zero_exponent = -1000, extreme_exponent = 4000;
constexpr s32 moderate_factor = 50, moderate_sum = 100;

/// Subnormals are not normalised: they have their format's least exponent.
constexpr s32 least_exponent(Type::Kind format) { return format == Type::half ? -14 : -126; }

[[gnu::always_inline]] inline Ints larger(Ints a, Ints b) { return a > b ? a : b; }

[[gnu::always_inline]] inline Ints exponents_of(Column bits, s32 least, s32 moderate) {
  const Ints magnitude = std::bit_cast<Ints>(bits) & 0x7fffffff;
  const Ints exponent = larger((magnitude >> 23) - 127, Ints{} + least);
  const Ints classified =
      std::bit_cast<Column>(exponent + moderate) > 2U * moderate ? extreme_exponent : exponent;
  return magnitude == 0 ? zero_exponent : classified;
}

/// The products of one step: `halves` values in each of `words` words.
struct Step {
  u32 words, halves;
  s32 fraction_bits;

  constexpr u32 terms() const { return words * halves; }
  /// Where its term number `i` is, when the step starts at word `first`.
  constexpr size_t left(size_t first, size_t i) const { return i / words * 128 + (first + i % words) * 16; }
  constexpr size_t right(size_t first, size_t i, size_t column) const {
    return i / words * 64 + first * 8 + i % words / 4 * 32 + 4 * column + i % 4;
  }
};

/// One sum of one step, for any values.
[[gnu::noinline]] float scalar_step(const LeftFactors& a, const RightFactors& b, Step step, u32 first,
                                    u32 row, u32 column, float sum) {
  const auto exponent = [](float value, s32 least) {
    return std::max(static_cast<s32>(bits_of(value) >> 23 & 0xff) - 127, least);
  };
  const s32 least = least_exponent(a.format);
  std::array<double, 17> terms = {sum};
  double plain = sum;
  s32 top = sum == 0 ? 2 * least : exponent(sum, -126);
  for (u32 i = 0; i < step.terms(); ++i) {
    const float x = a.value[step.left(first, i) + row], y = b.value[step.right(first, i, column)];
    plain += terms[i + 1] = double{x} * y;
    if (std::isnan(plain)) return float_of(0x7fffffff);
    if (terms[i + 1] != 0) top = std::max(top, exponent(x, least) + exponent(y, least));
  }
  if (std::isinf(plain)) return static_cast<float>(plain);
  const double scale = std::ldexp(1.0, step.fraction_bits - top);
  double total = 0;
  for (const double term : terms) total += std::trunc(term * scale) / scale;
  const auto nearest = static_cast<float>(total);
  return std::abs(total) < 0x1p128 && std::abs(nearest) > std::abs(total) ? std::nextafter(nearest, 0.0F)
                                                                          : nearest;
}

/// The sum of both totals, truncated to 24 bits. Only sixteen terms can pass 31 bits.
template <u32 terms>
[[gnu::always_inline]] inline Floats truncated_sum(Column even, Column odd) {
  if constexpr (terms == 16) {
    const Doubles total = __builtin_convertvector(std::bit_cast<Ints>(even), Doubles) +
                          __builtin_convertvector(std::bit_cast<Ints>(odd), Doubles);
    return __builtin_convertvector(std::bit_cast<Doubles>(std::bit_cast<Longs>(total) & -(s64{1} << 29)),
                                   Floats);
  } else {
    const auto total = std::bit_cast<Ints>(even + odd);
    const Floats nearest = __builtin_convertvector(total, Floats);
    const Column excess = std::bit_cast<Column>(__builtin_convertvector(nearest, Ints)) - (even + odd);
    const Ints went_up = (excess != 0) & ((std::bit_cast<Ints>(excess) ^ total) >= 0);
    return std::bit_cast<Floats>(std::bit_cast<Ints>(nearest) + went_up);
  }
}

template <Step step>
void vector_step(const LeftFactors& a, const RightFactors& b, u32 first, Columns& sums) {
  constexpr u32 terms = step.terms();
  std::array<Ints, 8> tops;
  Ints margins = {};  // Negative where any sum is extreme.
  for (u32 n = 0; n < 8; ++n) {
    Ints top = exponents_of(sums[n], -126, moderate_sum);
#pragma GCC unroll 16
    for (u32 i = 0; i < terms; ++i)
      top = larger(top, load<Ints>(&a.exponent[step.left(first, i)]) + b.exponent[step.right(first, i, n)]);
    tops[n] = larger(top, Ints{} - moderate_sum);
    margins |= moderate_sum - top;
  }
  for (u32 n = 0; n < 8; ++n) {
    // Extreme values give nonsense here, which is not kept.
    const Column shift = std::bit_cast<Column>(step.fraction_bits - tops[n]) << 23,
                 one = Column{} + bits_of(1);
    const auto aligned = [scale = std::bit_cast<Floats>(one + shift)](Floats term) {
      return std::bit_cast<Column>(__builtin_convertvector(term * scale, Ints));
    };
    std::array<Column, 2> totals = {aligned(std::bit_cast<Floats>(sums[n])), Column{}};
#pragma GCC unroll 16
    for (u32 i = 0; i < terms; ++i)
      totals[i % 2] +=
          aligned(load<Floats>(&a.value[step.left(first, i)]) * b.value[step.right(first, i, n)]);
    const Floats result = truncated_sum<terms>(totals[0], totals[1]) * std::bit_cast<Floats>(one - shift);
    sums[n] = tops[n] > moderate_sum ? sums[n] : std::bit_cast<Column>(result);
  }
  u64 signs = 0;
  for (const u64 pair : std::bit_cast<std::array<u64, 8>>(margins)) signs |= pair;
  if ((signs & 0x8000'0000'8000'0000) == 0) return;
  for (u32 n = 0; n < 8; ++n) {
    for (u32 row = 0; row < 16; ++row) {
      if (tops[n][row] > moderate_sum)
        sums[n][row] = bits_of(scalar_step(a, b, step, first, row, n, float_of(sums[n][row])));
    }
  }
}

template <u32 halves>
void run_steps(const LeftFactors& a, const RightFactors& b, u32 words, u32 architecture, Columns& sums) {
  if (architecture < 90) {
    for (u32 first = 0; first < words; first += 4) vector_step<Step{4, halves, 24}>(a, b, first, sums);
  } else {
    // The words past the end of a short product are zero.
    vector_step<Step{8, halves, 25}>(a, b, 0, sums);
  }
}

}  // namespace

template <size_t words>
Factors<words>::Factors(const void* packed, Type::Kind format) : format(format) {
  const auto unpack = [&](size_t half, s32 least, auto widen) {
    for (size_t i = 0; i < words; ++i)
      value[half * words + i] = widen(load<u32>(static_cast<const u8*>(packed) + 4 * i) >> 16 * half);
#pragma GCC unroll 8
    for (size_t i = half * words; i < (half + 1) * words; i += 16) {
      const Ints exponents = exponents_of(load<Column>(&value[i]), least, moderate_factor);
      std::memcpy(&exponent[i], &exponents, sizeof exponents);
    }
  };
  const s32 least = least_exponent(format);
  if (format == Type::tf32) unpack(0, least, [](u32 bits) { return float_of(bits & ~0x1fffU); });
  for (size_t half = 0; half < 2; ++half) {
    if (format == Type::half) unpack(half, least, [](u32 bits) { return from_half(bits); });
    if (format == Type::bfloat) unpack(half, least, [](u32 bits) { return from_bfloat(bits); });
  }
}

template struct Factors<128>;
template struct Factors<64>;

void multiply_add(const LeftFactors& a, const RightFactors& b, u32 words, u32 architecture, Columns& sums) {
  (a.format == Type::tf32 ? run_steps<1> : run_steps<2>)(a, b, words, architecture, sums);
}

}  // namespace convolt::sim
