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
  /// Along the axis of stride 1, vectors of this width are whole and aligned. At most a chunk.
  int vector;
  CONVOLT_FIELDS(type, strides, vector)

  constexpr bool channels_last() const { return strides.channel == 1; }
  /// As a bias is.
  constexpr bool is_same_for_all_pixels() const { return strides.batch == 0 && strides.pixel == 0; }
};

/// Operand 0 of the expression is the accumulator, and operand `i + 1` is `operands[i]`.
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

/// An axis as convolutions that insert no zeros. A transposed one is a convolution for each phase: the
/// outputs that agree modulo its stride. Only some taps reach a phase, and they step backwards through the
/// input.
///
///   kernel 3, stride 2:   y[2i] = w0 x[i] + w2 x[i - 1]   y[2i + 1] = w1 x[i]
///
/// Any other axis is one phase. `i` is called a position.
struct PhasedAxis : AxisConfig {
  bool transposed;

  constexpr int phases() const { return transposed ? stride : 1; }
  /// Inputs from one position to the next.
  constexpr int input_stride() const { return transposed ? 1 : stride; }
  /// Taps, and inputs, from one of a phase's taps to the next.
  constexpr int tap_step() const { return transposed ? stride / gcd(stride, dilation) : 1; }
  constexpr int input_step() const { return transposed ? -dilation / gcd(stride, dilation) : dilation; }
  /// The lowest input that any phase reads at position 0, and how far beyond it the highest lies.
  constexpr int lowest() const { return transposed ? -floor_div(extent() - 1 - pad, stride) : -pad; }
  constexpr int reach() const {
    return transposed ? floor_div(stride - 1 + pad, stride) - lowest() : extent() - 1;
  }
  /// The plain window that holds the inputs of every phase.
  constexpr AxisConfig window() const {
    return transposed ? AxisConfig{reach() + 1, 1, 1, -lowest(), true} : AxisConfig{*this};
  }
};

/// How tensor cores multiply.
CONVOLT_ENUM(Math,
             native,  ///< f16 or bf16.
             tf32,
             tf32x3,  ///< 3xTF32: f32 as three tf32 products.
             f16x3)   ///< 3xF16: f32 as three scaled f16 products. A family may choose it in place of 3xTF32.

/// Whether each operand is split into a high and a low term.
constexpr bool is_split(Math math) { return math == Math::tf32x3 || math == Math::f16x3; }

struct LayerConfig {
  Math math;
  int rank;  ///< Spatial axes. Those in use are the last of `axes`.
  int groups;
  int in_channels;   ///< Of one group,
  int out_channels;  ///< and so are these.
  AxisConfig axes[3];
  bool transposed;
  bool wide;  ///< Some index needs 64 bits.
  TensorConfig x;
  TensorConfig y;
  EpilogueConfig epilogue;
  /// What each input goes through, and is rounded again after, before any padding. Operand 0 is the input.
  /// The others are the same for all pixels, and follow the epilogue's in the launch's arrays.
  EpilogueConfig prologue;
  bool constant_weights;  ///< No launch of a run writes them, so they may be loaded before the PDL wait.
  bool takes_moments;     ///< See cuda/core/moments.hpp.
  CONVOLT_FIELDS(math, rank, groups, in_channels, out_channels, axes, transposed, wide, x, y, epilogue,
                 prologue, constant_weights, takes_moments)

  constexpr bool has_prologue() const { return prologue.expression.length > 0; }
  constexpr int taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  constexpr int total_out_channels() const { return groups * out_channels; }
  constexpr PhasedAxis phased(int axis) const { return {axes[axis], transposed}; }
  constexpr int phases() const { return phased(0).phases() * phased(1).phases() * phased(2).phases(); }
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
