#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "host/families/view.hpp"
#include "host/graph/operation.hpp"

namespace convolt {

/// What one launch computes: a convolution or pool with its tensors in place, and all that is fused into it.
struct Region {
  Operation operation;
  View x;  ///< It has a layer_layout,
  View y;  ///< and so does this. With a `pool`, it is what comes out of that.
  /// Takes the result as operand 0, and then `operands`.
  Expression epilogue = operand(0);
  std::vector<View> operands;  ///< They have the operation's output shape, and layer_strides.
  FusedPool pool = no_pool;

  bool is_fused() const { return epilogue != operand(0) || pool.size() > 1; }
};

/// The operation alone, on tensors with no gaps whose addresses are multiples of `alignment`.
inline Region region_of(const Operation& operation, int alignment = chunk_bytes) {
  const auto dense = [&](const Shape& shape, Layout layout) {
    return View{shape, dense_strides(shape, axis_order(static_cast<int>(shape.size()), layout)),
                stored_as(operation.dtype), lesser(alignment, chunk_bytes)};
  };
  return {operation, dense(operation.x, operation.x_layout), dense(operation.y, operation.y_layout)};
}

}  // namespace convolt
