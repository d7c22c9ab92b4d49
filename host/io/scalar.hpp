// The element types of files, whichever format names them.
#pragma once

#include <cstdint>
#include <span>

#include "convolt/types.hpp"

namespace convolt {

enum class Scalar {
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f8_e4m3,
  f8_e5m2,
  f16,
  bf16,
  f32,
  f64,
  long_double
};

constexpr bool is_integer(Scalar scalar) { return scalar <= Scalar::i64; }
int scalar_bytes(Scalar scalar);

/// Throws InputError unless `bytes` is exactly what a tensor of this shape and type takes.
void require_bytes(const Shape& shape, Scalar scalar, std::size_t bytes);

/// Reads little-endian elements from the front of `bytes`, at any alignment.
void convert(std::string_view bytes, Scalar scalar, std::span<float> values);

/// The same for an integer type, exactly.
void convert(std::string_view bytes, Scalar scalar, std::span<std::int64_t> values);

}  // namespace convolt
