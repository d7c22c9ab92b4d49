// Conversions between float and the types that tensors have on the GPU.
#pragma once

#include <span>

#include "convolt/types.hpp"

namespace convolt {

/// Writes `element_bytes(dtype)` bytes a value, rounding to nearest even. A NaN stays one. tf32 is stored
/// as f32, unrounded. The raw side needs no alignment.
void encode(std::span<const float> values, DType dtype, void* out);
void decode(const void* in, DType dtype, std::span<float> values);

/// The nearest value that `dtype` has. For tf32, ties go away from zero, as in the GPU's `cvt.rna`.
float round_to(float value, DType dtype);
void round_to(std::span<float> values, DType dtype);

}  // namespace convolt
