#pragma once

#include "tests/support/kernels.hpp"

namespace convolt::test {

/// What a random convolution must have. The rest is drawn: rank, window, padding, sizes and batch.
struct ConvDraw {
  std::int64_t groups = 1;
  std::int64_t channels = 1;  ///< In a group.
  std::int64_t filters = 1;
  bool transposed = false;
  int growth = 1;  ///< Multiplies the largest batch and sizes.
};

Operation random_conv(Dice& dice, const ConvDraw& draw, DType dtype, Layout layout);
Operation random_pool(Dice& dice, std::int64_t channels, DType dtype, Layout layout, int growth = 1);

/// Moves a convolution's padding from one end of each axis to the other, at times past zero. Sizes stay.
void skew_padding(Dice& dice, Operation& operation);

/// The operation, the addition of a second input, and a ReLU.
Graph with_epilogue(const Operation& operation);

}  // namespace convolt::test
