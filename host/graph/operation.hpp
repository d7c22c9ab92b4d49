// One convolution or pool on its own: the unit that is checked, timed, tuned and compared with cuDNN.
#pragma once

#include "host/graph/graph.hpp"

namespace convolt {

struct Operation {
  std::variant<op::Conv, op::Pool> op;
  Shape x;
  Shape w;  ///< Empty for a pool.
  Shape y;
  DType dtype = f32;
  Layout x_layout = nchw;
  Layout y_layout = nchw;

  const op::Conv* conv() const { return std::get_if<op::Conv>(&op); }
  const op::Pool* pool() const { return std::get_if<op::Pool>(&op); }
  /// The same in another type, with input and output in `layout`.
  Operation in(DType type, Layout layout) const { return {op, x, w, y, type, layout, layout}; }
  bool operator==(const Operation&) const = default;
};

/// The operation of a Conv or Pool node, in f32 and channels-first.
Operation operation_of(const Graph& graph, NodeId node);

/// That of a graph with one Conv or Pool node.
Operation only_operation(const Graph& graph, DType dtype, Layout layout);

/// A graph with the input "x", the weight "w" if it is a convolution, and the output "y".
Graph to_graph(const Operation& operation);

/// One line that tells any two operations apart. Tuned choices are stored under it.
std::string to_string(const Operation& operation);

}  // namespace convolt
