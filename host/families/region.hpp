// What one launch computes, whichever kernel runs it. It is the unit of planning and the key of tuning.
#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/weight_layout.hpp"
#include "host/families/view.hpp"
#include "host/graph/operation.hpp"

namespace convolt {

/// Which of a kernel's `Pointers` a tensor arrives in.
enum class Role { output, input, weights, operand };

/// A tensor that a region reads or writes. Packed weights have no strides, since their kernel picks their
/// layout.
struct Slot {
  Role role = Role::operand;
  View view;
  bool constant = false;  ///< No launch of a run writes it.
  int step = 0;           ///< In a chain, the operator that reads or writes it.

  static constexpr int of_prologue = -1;  ///< The step of its operands, which come after all others.
};

namespace op {

/// Rewrites a convolution's weights in the order and type that its kernel reads.
struct PackWeights {
  Conv conv;
  WeightLayout layout;
};

/// Several Maps of the same operands and axes, in one pass. The result's first axis counts through them.
struct Statistics {
  std::vector<Expression> values;
  std::vector<int> axes;
};

}  // namespace op

/// A chain of operators, with f32 values between them. The first reads the input and the weights, each later
/// one the result before it, and the last writes the output. A Map reads the operands after that result.
///
///   input, weights -> Conv -> Map -> Pool -> output          operands -> Map -> output
///                  operands ---^
struct Region {
  struct Operator {
    std::variant<op::Conv, op::Pool, op::Map, op::Statistics, op::Resample, op::Gather, op::TopK,
                 op::PackWeights>
        op;
    Shape shape;                ///< Of its result.
    DType multiplied_as = f32;  ///< Of a Conv. Its accumulators are f32.

    template <class Kind>
    const Kind* as() const {
      return std::get_if<Kind>(&op);
    }
  };

  std::vector<Operator> operators;
  std::vector<Slot> slots;
  /// It holds several layers (chain.hpp). Each slot names its operator, and each Conv rounds its input.
  bool is_chain = false;
  /// It leaves the moments of its channels-last output in its workspace (cuda/core/moments.hpp).
  bool takes_moments = false;

  /// What a convolution's input goes through first. The result is rounded to the input's type.
  std::optional<Expression> prologue;

  /// The first slot with this role, or the number of slots.
  std::size_t find(Role role) const;
  const View& x() const { return slots.at(find(Role::input)).view; }
  const View& y() const { return slots.at(find(Role::output)).view; }
  std::vector<View> operands() const;
  /// How many of those are not the prologue's.
  std::size_t epilogue_operands() const;

  /// Whether it is one convolution or pool. Families serve these, and the rest apply only to them.
  bool is_layer() const {
    return !is_chain && (operators.at(0).as<op::Conv>() || operators[0].as<op::Pool>());
  }
  bool is_fused() const { return operators.size() > 1 || prologue; }
  Operation operation() const;
  /// The first operator alone, on the same tensors. It has no fused pool.
  Region unfused() const;
  Expression epilogue() const;
  /// The pool at its end, if that is one that an epilogue can take: its windows tile the convolution's output
  /// with 2, 4 or 8 elements each, and no operand varies within them.
  FusedPool fused_pool() const;
};

/// The operation alone, on tensors with no gaps whose addresses are multiples of `alignment`.
Region region_of(const Operation& operation, int alignment = chunk_bytes);

}  // namespace convolt
