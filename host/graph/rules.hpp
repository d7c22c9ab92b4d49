// The shape rule of each operator, once, for numbers and formulas alike. Each checks its operands, adds a
// node and counts its work. Axes are not negative: see `resolve_axis`.
#pragma once

#include "host/graph/tracer.hpp"

namespace convolt::emit {

// Windows (window_rules.cpp). Tensors are [batch, channels, spatial...].

using SizeAxis = BasicAxis<Size>;

/// `same_*` replace the given pads so that the output is ceil(input / stride). An odd total puts the extra
/// element at the end (upper) or at the start (lower).
enum class Padding { given, same_upper, same_lower };

struct ConvSpec {
  std::vector<SizeAxis> axes;  ///< One for each spatial axis. The kernel is taken from the filter.
  Padding padding = Padding::given;
  Size groups = 1;
  AxisMap::Border border = AxisMap::Border::fill;  ///< What the padding holds.
  bool transposed = false;  ///< Pads are then `given`, and crop; output padding is taken off `pad_end`.
};

/// `w` is [out, in / groups, kernel...], or [in, out / groups, kernel...] if transposed.
Traced conv(Tracer& tracer, const Traced& x, const Traced& w, const ConvSpec& spec);

/// `channels / groups`, which must leave no remainder.
Size per_group(Tracer& tracer, const Size& channels, const Size& groups);

/// The length of a transposed convolution's output, less the axis's pads.
Size transposed_length(const SizeAxis& axis, const Size& input);

struct PoolSpec {
  std::vector<SizeAxis> axes;
  Padding padding = Padding::given;
  op::Pool::Mode mode = op::Pool::Mode::max;
  bool ceil_mode = false;
  std::int64_t divisor = 0;
};

Traced pool(Tracer& tracer, const Traced& x, const PoolSpec& spec);

/// `output` has a size for each spatial axis. All ones make it a global pool.
Traced adaptive_pool(Tracer& tracer, const Traced& x, op::Pool::Mode mode, const Sizes& output);

// The rest (tensor_rules.cpp).

/// An axis that may count from the end, as one that does not.
int resolve_axis(std::int64_t axis, int rank);

/// From `first` up to `end`, which is left out.
std::vector<int> axes_between(int first, int end);

/// The operands broadcast as in NumPy. Reductions run over `axes`, in any order, and keep the rank.
Traced map(Tracer& tracer, const Expression& expression, const std::vector<Traced>& operands,
           std::vector<int> axes = {});

/// `x` broadcast against `shape`.
Traced expand(Tracer& tracer, const Traced& x, const Sizes& shape);

/// `shape` with as many elements as `from`. One size may be -1, and is then worked out.
Sizes filled_shape(Tracer& tracer, const Sizes& from, Sizes shape);

/// To the `filled_shape`.
Traced reshape(Tracer& tracer, const Traced& x, Sizes shape);

/// Merges the axes from `first` to `last`, both included.
Traced flatten(Tracer& tracer, const Traced& x, int first, int last);

/// Adds and removes an axis of size 1.
Traced unsqueeze(Tracer& tracer, const Traced& x, int axis);
Traced squeeze(Tracer& tracer, const Traced& x, int axis);

Traced permute(Tracer& tracer, const Traced& x, const std::vector<int>& order);
Traced move_axis(Tracer& tracer, const Traced& x, int from, int to);

/// `count` elements of one axis. All lie inside it.
Traced slice(Tracer& tracer, const Traced& x, int axis, const Size& start, const Size& count,
             std::int64_t step = 1);

Traced concat(Tracer& tracer, const std::vector<Traced>& parts, int axis);

/// `maps` and `shape` have an entry for each axis.
Traced resample(Tracer& tracer, const Traced& x, std::vector<AxisMap> maps, Sizes shape, float fill = 0);

struct Margin {
  Size begin;
  Size end;
};

/// `margins` are those of the last axes. A negative one crops.
Traced pad(Tracer& tracer, const Traced& x, const std::vector<Margin>& margins,
           AxisMap::Border border = AxisMap::Border::fill, float fill = 0);

}  // namespace convolt::emit
