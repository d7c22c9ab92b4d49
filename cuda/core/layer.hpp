// A convolution or pool as every family sees it: what is compiled in, and what is left to run time.
#pragma once

#include "cuda/core/expression.hpp"
#include "cuda/core/launch.hpp"

namespace convolt {

/// In elements. A pixel is a position on the spatial axes, counted in row-major order.
struct Strides {
  Offset batch;
  Offset channel;
  Offset pixel;
  CONVOLT_FIELDS(batch, channel, pixel)
};

/// Stands in a config for a stride that the launch supplies.
constexpr Offset at_run_time = -1;

struct TensorConfig {
  Storage type;
  Strides strides;
  /// Along the axis of stride 1, runs of this many elements are whole and aligned. At most a chunk.
  int vector;
  CONVOLT_FIELDS(type, strides, vector)

  constexpr bool channels_last() const { return strides.channel == 1; }
};

/// What happens to a sum on its way out. Operand 0 of the expression is the sum, and operand `i + 1` is
/// `operands[i]`.
struct EpilogueConfig {
  StaticExpression expression;
  int operand_count;
  TensorConfig operands[max_operands];
  CONVOLT_FIELDS(expression, operand_count, operands)
};

struct AxisConfig {
  int kernel;
  int stride;
  int dilation;
  int pad;       ///< At the start.
  bool clipped;  ///< Some tap falls outside the input.
  CONVOLT_FIELDS(kernel, stride, dilation, pad, clipped)

  constexpr int extent() const { return dilation * (kernel - 1) + 1; }
};

/// How tensor cores multiply.
enum class Math {
  native,  ///< f16 or bf16.
  tf32,
  tf32x3,  ///< 3xTF32: f32 as three tf32 products.
};

struct LayerConfig {
  Math math;
  int rank;  ///< Spatial axes. Those in use are the last of `axes`.
  int groups;
  int channels;  ///< Of the input, in a group.
  int filters;   ///< Channels of the output, in a group.
  AxisConfig axes[3];
  bool transposed;
  bool wide;  ///< Some index needs 64 bits.
  TensorConfig x;
  TensorConfig y;
  EpilogueConfig epilogue;
  CONVOLT_FIELDS(math, rank, groups, channels, filters, axes, transposed, wide, x, y, epilogue)

  constexpr int taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  constexpr bool uses(int axis) const { return axis >= 3 - rank; }
};

struct LayerArgs {
  Offset batch;
  FastDivisor in[3];
  FastDivisor out[3];
  Strides x;
  Strides y;
  Strides operands[max_operands];
};

}  // namespace convolt
