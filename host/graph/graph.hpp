// A network at known sizes, in the few operators that the reference and the GPU run.
//
// Axes are logical: memory order is the planner's business. So a channels-last model wraps its convolutions
// in Permute nodes, which cost nothing.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "convolt/types.hpp"
#include "cuda/core/interpolation.hpp"
#include "host/graph/expression.hpp"
#include "host/graph/resample.hpp"
#include "host/graph/window.hpp"

namespace convolt {

/// A node's index in its graph. A node has one result, so this names that too.
using NodeId = int;

namespace op {

struct Input {};

/// A tensor that the caller's Weights hold under this name.
struct Weight {
  std::string name;
};

struct Constant {
  std::shared_ptr<const HostTensor> value;
};

/// Of x [batch, in, spatial...] and w [out, in / groups, kernel...], or [in, out / groups, kernel...] if
/// transposed. With no spatial axes it is a linear layer. A bias is a Map after it.
struct Conv {
  Window window;
  std::int64_t groups = 1;
  bool transposed = false;

  bool operator==(const Conv&) const = default;
};

/// Of x [batch, channels, spatial...]. `ceil_mode` shows only in the node's shape.
struct Pool {
  enum class Mode { max, average_inside, average_with_padding };

  Window window;
  Mode mode = Mode::max;
  bool adaptive = false;     ///< The windows follow from the two shapes, and `window` is unused.
  std::int64_t divisor = 0;  ///< If not zero, what an average divides by.

  bool operator==(const Pool&) const = default;
};

/// An expression of the inputs, which broadcast as in NumPy, against each other and the node's shape.
///
/// Its reductions run over `axes`, which ascend. The node keeps the rank, and has size 1 on those axes if
/// the result depends on them only through reductions (a mean), else their full size (a softmax).
struct Map {
  Expression expression;
  std::vector<int> axes;
};

/// The same elements in row-major order, in the node's shape.
struct Reshape {};

/// Axis `i` of the result is axis `order[i]` of the input.
struct Permute {
  std::vector<int> order;
};

/// Index `j` on axis `i` is the input's `start[i] + j * step[i]`. A step may be negative.
struct Slice {
  Shape start;
  Shape step;
};

struct Concat {
  int axis = 0;
};

/// Padding, resizing and gathering: one map for each axis.
struct Resample {
  std::vector<AxisMap> axes;
  float fill = 0;
};

/// Reads the first input at positions that are data. Input `i + 1` has the coordinates along `axes[i]`, and
/// broadcasts to the node's shape. On the other axes the result has the first input's size and index.
struct Gather {
  struct Axis {
    int axis = 0;
    float scale = 1;  ///< The position is `coordinate * scale + shift`.
    float shift = 0;

    bool operator==(const Axis&) const = default;
  };

  std::vector<Axis> axes;
  Interpolation mode = Interpolation::index;
  GatherBorder border = GatherBorder::zeros;
  float cubic_a = -0.75F;

  bool moves(int axis) const { return std::ranges::count(axes, axis, &Axis::axis) > 0; }
  bool operator==(const Gather&) const = default;
};

/// Of x [rows, columns]: the indices of the `k` best in each `chunk` of columns, the best first and then by
/// index, with -1 where there are fewer. NaN is the largest. A second input lists the columns to choose from.
struct TopK {
  int k = 1;
  int chunk = 2;
  bool largest = true;

  bool operator==(const TopK&) const = default;
};

/// The same elements, which the model has cast to float32. What is made from them stays in f32, until a
/// step rounds it. A cast that rounds is such a step, in a Map.
struct Upcast {
  /// If the model held them in 16 bits, it means convolutions too. If not, the first one ends the request.
  bool from_16_bits = false;
};

}  // namespace op

using Op = std::variant<op::Input, op::Weight, op::Constant, op::Conv, op::Pool, op::Map, op::Reshape,
                        op::Permute, op::Slice, op::Concat, op::Resample, op::Gather, op::TopK, op::Upcast>;

struct Node {
  Op op;
  std::vector<NodeId> inputs;
  Shape shape;
  std::string layer;  ///< The name of the user's layer that it comes from.

  // `assign_types` sets these, for the type of a plan.
  DType type = f32;           ///< Of the result in memory. A fused kernel may leave it unrounded.
  DType multiplied_as = f32;  ///< Of a Conv: what both its inputs are rounded to.

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
};

struct Graph {
  struct Port {
    std::string name;
    NodeId node = 0;
    bool in_f32 = false;  ///< Whatever the plan's type, as integers of more than 8 bits must be.

    DType type_under(DType plan) const { return in_f32 && element_bytes(plan) == 2 ? f32 : plan; }
  };

  std::vector<Node> nodes;  ///< Each stands after its inputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Layout axis_order = nchw;  ///< Where the model's inputs and outputs have their channel axis.

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return size() - 1;
  }
};

/// Whether each node is known before any input is: a weight, a constant, or something made of those.
std::vector<bool> constant_nodes(const Graph& graph);

/// For each node, how many nodes and graph outputs read it. A node that reads it twice counts once.
std::vector<int> reader_counts(const Graph& graph);

inline bool is_window_op(const Node& node) { return node.as<op::Conv>() || node.as<op::Pool>(); }

/// The node's Map if it has no reduction, else null.
inline const op::Map* as_elementwise(const Node& node) {
  const auto* map = node.as<op::Map>();
  return map && !map->expression.reduces() ? map : nullptr;
}

/// The shape that a Map works over: that of its result, with the sizes that its operands have on the axes
/// that it reduces.
Shape common_shape(Shape result, std::span<const Shape> operands);

}  // namespace convolt
