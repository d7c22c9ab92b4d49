// The way out for every family: bias, residual and activation, rounding, and the store.
#pragma once

#include "cuda/core/expression.cuh"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// `count` outputs in a row. Making one loads its operands, so make several before finishing the first:
/// the compiler cannot move a load above a store by itself.
template <const LayerConfig& layer, Along along, int count>
class OutputVector {
 public:
  using Index = IndexType<layer.wide>;

  OutputVector() = default;

  /// The whole run lies in the output, and starts at a multiple of `count` along its axis.
  __forceinline__ OutputVector(const Pointers& pointers, const LayerArgs& args, const Coord<Index>& place)
      : offset_(Output(pointers.y, args.y).offset(place)) {
    repeat<layer.epilogue.operand_count>([&](auto i) {
      const TensorView<layer.epilogue.operands[i], Index> tensor(pointers.operands[i], args.operands[i]);
      operands_[i] = tensor.template load<along, count>(tensor.offset(place));
    });
  }

  __forceinline__ Floats<count> activate(Floats<count> acc) const {
#pragma unroll
    for (int element = 0; element < count; ++element) {
      acc.at[element] = evaluate<layer.epilogue.expression>([&](auto i) {
        if constexpr (i == 0) {
          return acc.at[element];
        } else {
          return operands_[i - 1].at[element];
        }
      });
    }
    return acc;
  }

  __forceinline__ void store(const Pointers& pointers, const LayerArgs& args,
                             const Floats<count>& values) const {
    Output(pointers.y, args.y).template store<along>(offset_, values);
  }

  __forceinline__ void finish(const Pointers& pointers, const LayerArgs& args,
                              const Floats<count>& acc) const {
    store(pointers, args, activate(acc));
  }

 private:
  using Output = TensorView<layer.y, Index>;

  Index offset_;
  Floats<count> operands_[greater(layer.epilogue.operand_count, 1)];
};

}  // namespace convolt
