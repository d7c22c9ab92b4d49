// Collects what a network does at given sizes: a summary always, and a graph while all sizes are numbers.
#pragma once

#include <functional>
#include <unordered_map>

#include "convolt/summary.hpp"
#include "host/graph/graph.hpp"
#include "host/graph/receptive_field.hpp"

namespace convolt {

/// What a framework allows, and convolt lacks.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

/// A layer has met an input that seems to lack its batch axis.
class MissingBatch : public InputError {
 public:
  using InputError::InputError;
};

/// Gives an error another message, so that it can be thrown on as the type that it is.
inline void reword(InputError& error, const std::string& message) { error = InputError(message); }

/// A tensor while a network is traced.
struct Traced {
  NodeId node = -1;  ///< -1 if no graph is being built.
  Sizes shape;
  ReceptiveField field;
  Sizes flattened;         ///< The axes that were merged into the last one, to explain its size in errors.
  int source = -1;         ///< The row of the layer that gave it, if any.
  bool unbatched = false;  ///< Whether a layer took it, or what it is made from, for one sample.
  int lack = -1;           ///< If only its shape is known, the number of the reason.

  int rank() const { return static_cast<int>(shape.size()); }
};

struct TracedOutput {
  std::string name;
  Traced value;
};

struct LayerLabel {
  std::string name;
  std::string type;
  int line = 0;  ///< In a layer list.
};

/// What the letters must meet for the network to be valid: `excess` is zero, or else at least zero.
struct Condition {
  Size excess;
  bool exact = false;
};

struct Trace {
  Summary summary;
  Graph graph;
  std::vector<Condition> conditions;  ///< None if all sizes are numbers.
  std::int64_t piece = 0;  ///< If the batch runs in pieces of the one that the model declares, that size.
  std::string doubt;       ///< Why the values may not be the model's, though the shapes are. Else empty.
};

class Tracer {
 public:
  static constexpr int max_rank = 6;
  static constexpr int max_nodes = 1 << 19;

  enum class Goal { summary, graph };

  /// With the goal of a graph, a size that is a formula is an error.
  Tracer(DType dtype, Goal goal);

  bool builds_graph() const { return goal_ == Goal::graph; }
  DType dtype() const { return trace_.summary.dtype; }
  std::size_t rows() const { return trace_.summary.layers.size(); }

  /// Runs `body` as one row of the summary, whose output is the result. Its errors get the layer's name.
  Traced layer(const LayerLabel& label, const std::function<Traced()>& body);

  /// As `layer`, with no row: for work that folds into constants.
  void within(const LayerLabel& label, const std::function<void()>& body);

  Traced input(const std::string& name, const Sizes& shape);
  Traced constant(std::shared_ptr<const HostTensor> value);

  /// The caller's weight of this full name. One that is `counted` is a parameter of the first layer to use
  /// it.
  Traced weight(const std::string& name, const Sizes& shape, bool counted = false);
  bool has_weight(const std::string& name) const { return weights_.contains(name); }

  /// A result that no operator computes. A graph that needs its values is Unsupported.
  Traced shape_only(Sizes shape, std::string_view what);

  /// A node whose shape a rule has worked out. It inherits its inputs' receptive field.
  Traced add(Op op, std::span<const Traced> inputs, Sizes shape);

  /// A size as an operator's attribute. Where no graph is built it goes unused, and a formula gives 1.
  std::int64_t attribute(const Size& size) const {
    return size.known() || builds_graph() ? size.number() : 1;
  }

  /// False if the claim is wrong. One that depends on letters is kept as a condition.
  [[nodiscard]] bool assume_equal(const Size& a, const Size& b);
  [[nodiscard]] bool assume_at_least(const Size& size, const Size& bound);

  const std::vector<Condition>& conditions() const { return trace_.conditions; }

  /// Lets the network be planned, but not run.
  void doubt(std::string_view reason);

  /// A sentence on the network as a whole.
  void note(std::string text) { trace_.summary.notes.push_back(std::move(text)); }

  /// Adds to the total the parameters of layers that the network has, and never calls.
  void count_idle_params(const Size& count, std::span<const std::string> layers);

  /// "layer NAME" or "the input", for messages.
  std::string source_of(const Traced& value) const;

  /// The row of the current layer, for its counts and remarks.
  LayerSummary& row() { return row_; }
  void count_params(const Size& count) { row_.params = row_.params + count; }
  void count_mult_adds(const Size& count) { row_.mult_adds = row_.mult_adds + count; }

  /// Puts the receptive field of a window's result in the current row.
  void show_field(const Traced& value) { row_.receptive_field = value.field.extents(); }

  Trace finish(const std::vector<TracedOutput>& outputs, Layout axis_order) &&;

 private:
  NodeId node_of(const Traced& value) const;

  Goal goal_;
  Trace trace_;
  LayerSummary row_;
  std::unordered_map<std::string, Traced> weights_;
  std::vector<std::string> row_weights_;  ///< Those that the current layer was the first to use.
  std::vector<std::string> lacks_;
};

}  // namespace convolt
