#include "host/io/half.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace convolt {
namespace {

constexpr std::int32_t magnitude_mask = 0x7fffffff;
constexpr std::int32_t infinity_bits = 0x7f800000;
constexpr std::int32_t f16_rebias = (127 - 15) << 23;

std::int32_t bits_of(float value) { return std::bit_cast<std::int32_t>(value); }
float float_of(std::int32_t bits) { return std::bit_cast<float>(bits); }

/// A mask in place of a branch, so that the loops below vectorise.
std::int32_t choose(bool first, std::int32_t a, std::int32_t b) {
  const std::int32_t mask = -static_cast<std::int32_t>(first);
  return (a & mask) | (b & ~mask);
}

std::int32_t shift_to_nearest_even(std::int32_t bits, int shift) {
  return (bits + (1 << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

std::uint16_t to_f16(float value) {
  const std::int32_t magnitude = bits_of(value) & magnitude_mask;
  // Beside 0.5 a float's last place is worth 2^-24, so the adder does a subnormal's rounding.
  const std::int32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  const std::int32_t normal = std::min(shift_to_nearest_even(magnitude - f16_rebias, 13), 0x7c00);
  const std::int32_t number = choose(magnitude < bits_of(0x1p-14F), subnormal, normal);
  return choose(magnitude > infinity_bits, 0x7e00, number) | ((bits_of(value) >> 16) & 0x8000);
}

float from_f16(std::uint16_t half) {
  const std::int32_t magnitude = half & 0x7fff;
  const std::int32_t subnormal = bits_of(static_cast<float>(magnitude) * 0x1p-24F);
  const std::int32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 2 * f16_rebias, f16_rebias);
  return float_of(choose(magnitude < 0x400, subnormal, normal) | ((half & 0x8000) << 16));
}

std::uint16_t to_bf16(float value) {
  const std::int32_t magnitude = bits_of(value) & magnitude_mask;
  const std::int32_t number = shift_to_nearest_even(std::min(magnitude, infinity_bits), 16);
  return choose(magnitude > infinity_bits, 0x7fc0, number) | ((bits_of(value) >> 16) & 0x8000);
}

float from_bf16(std::uint16_t half) { return float_of(half << 16); }

float round_to_tf32(float value) {
  const bool finite = (bits_of(value) & magnitude_mask) < infinity_bits;
  return finite ? float_of((bits_of(value) + 0x1000) & ~0x1fff) : value;
}

template <std::uint16_t narrow(float)>
void encode_with(std::span<const float> values, char* out) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint16_t half = narrow(values[i]);
    std::memcpy(out + 2 * i, &half, 2);
  }
}

template <float widen(std::uint16_t)>
void decode_with(const char* in, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint16_t half = 0;
    std::memcpy(&half, in + 2 * i, 2);
    values[i] = widen(half);
  }
}

}  // namespace

void encode(std::span<const float> values, DType dtype, void* out) {
  if (dtype == f16) return encode_with<to_f16>(values, static_cast<char*>(out));
  if (dtype == bf16) return encode_with<to_bf16>(values, static_cast<char*>(out));
  if (!values.empty()) std::memcpy(out, values.data(), values.size_bytes());
}

void decode(const void* in, DType dtype, std::span<float> values) {
  if (dtype == f16) return decode_with<from_f16>(static_cast<const char*>(in), values);
  if (dtype == bf16) return decode_with<from_bf16>(static_cast<const char*>(in), values);
  if (!values.empty()) std::memcpy(values.data(), in, values.size_bytes());
}

float round_to(float value, DType dtype) {
  if (dtype == f16) return from_f16(to_f16(value));
  if (dtype == bf16) return from_bf16(to_bf16(value));
  return dtype == tf32 ? round_to_tf32(value) : value;
}

void round_to(std::span<float> values, DType dtype) {
  if (dtype == f32) return;
  for (float& value : values) value = round_to(value, dtype);
}

}  // namespace convolt
