#include "host/io/scalar.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "host/base/error.hpp"
#include "host/io/half.hpp"

namespace convolt {
namespace {

static_assert(std::endian::native == std::endian::little, "as every host of a CUDA device is");

template <class From, class To>
void cast(const char* in, std::span<To> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    From element{};
    std::memcpy(&element, in + i * sizeof(From), sizeof(From));
    values[i] = static_cast<To>(+element);
  }
}

template <class To>
void convert_integers(const char* in, Scalar scalar, std::span<To> values) {
  constexpr std::array casts{cast<std::uint8_t, To>,  cast<std::uint16_t, To>, cast<std::uint32_t, To>,
                             cast<std::uint64_t, To>, cast<std::int8_t, To>,   cast<std::int16_t, To>,
                             cast<std::int32_t, To>,  cast<std::int64_t, To>};
  casts.at(static_cast<std::size_t>(scalar))(in, values);
}

/// This type has no infinity, and one NaN of each sign.
float from_e4m3(std::uint8_t bits) {
  const int exponent = (bits >> 3) & 15;
  const auto significand = static_cast<float>((bits & 7) + (exponent == 0 ? 0 : 8));
  const float magnitude = (bits & 127) == 127 ? NAN : std::ldexp(significand, std::max(exponent, 1) - 10);
  return bits & 128 ? -magnitude : magnitude;
}

/// This type is the upper byte of an f16.
float from_e5m2(std::uint8_t bits) {
  const std::array<std::uint8_t, 2> half{0, bits};
  float value = 0;
  decode(half.data(), f16, {&value, 1});
  return value;
}

const char* start_of(std::string_view bytes, Scalar scalar, std::size_t count) {
  if (bytes.size() / scalar_bytes(scalar) < count) throw input_error("the data is cut short");
  return std::to_address(bytes.begin());
}

}  // namespace

int scalar_bytes(Scalar scalar) {
  constexpr std::array<int, 15> bytes{1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, sizeof(long double)};
  return bytes.at(static_cast<std::size_t>(scalar));
}

void require_bytes(const Shape& shape, Scalar scalar, std::size_t bytes) {
  const auto count = static_cast<std::size_t>(element_count(shape));
  const auto each = static_cast<std::size_t>(scalar_bytes(scalar));
  if (bytes % each != 0 || bytes / each != count) {
    throw input_error("shape {} needs {} elements of {} bytes, but there are {} bytes of data{}",
                      to_string(shape), count, each, bytes,
                      bytes / each < count ? "; the file may be cut short" : "");
  }
}

void convert(std::string_view bytes, Scalar scalar, std::span<float> values) {
  const char* in = start_of(bytes, scalar, values.size());
  switch (scalar) {
    case Scalar::f8_e4m3:
      for (float& value : values) value = from_e4m3(*in++);
      return;
    case Scalar::f8_e5m2:
      for (float& value : values) value = from_e5m2(*in++);
      return;
    case Scalar::f16:
      return decode(in, f16, values);
    case Scalar::bf16:
      return decode(in, bf16, values);
    case Scalar::f32:
      return decode(in, f32, values);
    case Scalar::f64:
      return cast<double>(in, values);
    case Scalar::long_double:
      return cast<long double>(in, values);
    default:
      return convert_integers(in, scalar, values);
  }
}

void convert(std::string_view bytes, Scalar scalar, std::span<std::int64_t> values) {
  convert_integers(start_of(bytes, scalar, values.size()), scalar, values);
}

}  // namespace convolt
