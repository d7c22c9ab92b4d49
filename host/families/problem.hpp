// A convolution or pool with its tensors in place and its epilogue attached: what a family is asked to run.
#pragma once

#include "cuda/common/pooling.hpp"
#include "cuda/common/staging.hpp"
#include "host/families/view.hpp"
#include "host/shape/operation.hpp"

namespace convolt {

struct Problem {
  /// `x` and `y` have a layer_layout. `epilogue` takes the result as operand 0 and then `operands`, which
  /// have the operation's output shape and layer_strides. With a `pool`, `y` is what comes out of that.
  Problem(Operation operation, const View& x, const View& y, const Expression& epilogue = operand(0),
          std::span<const View> operands = {}, FusedPool pool = no_pool);

  Operation operation;
  FusedPool pool;
  /// Ready for a family's config and arguments. A pool has a group for each channel.
  LayerConfig layer{};
  LayerArgs args{};
  int x_alignment;  ///< In bytes.

  Offset input_pixels() const { return args.in[0].value * args.in[1].value * args.in[2].value; }
  Offset output_pixels() const { return args.out[0].value * args.out[1].value * args.out[2].value; }

  /// The elements in one access that runs across pixels, where a sample is cut into stretches of `stretch`.
  int input_run(Offset stretch) const;
  /// Equal only for problems that can share a Call.
  std::string key() const;
  /// The least that must cross the memory bus: the input that windows touch, the filter, the operands and the
  /// output.
  double traffic_bytes = 0;
};

PoolRule pool_rule(const op::Pool& pool);

/// The expression has at most `max_steps` steps.
StaticExpression to_static(const Expression& expression);

/// Whether indices up to `largest` need 64 bits. It leaves room for tiles that overhang a tensor.
constexpr bool needs_wide_index(Offset largest) { return largest >= (Offset{1} << 31) - (1 << 24); }

}  // namespace convolt
