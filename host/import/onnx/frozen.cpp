#include "host/import/onnx/frozen.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/pieces.hpp"
#include "host/graph/samples.hpp"
#include "host/import/onnx/dependence.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt::onnx {
namespace {

/// `given`, with the model's own sizes where it has any. A dynamic axis goes with the same axis of another
/// input if it is given the same size. A shape of the wrong rank is left for the trace to refuse.
std::vector<Sizes> declared_shapes(const Model& model, const std::vector<Sizes>& given) {
  std::vector<Sizes> declared = given;
  std::vector<std::pair<std::size_t, std::size_t>> dynamic;
  for (std::size_t input = 0; input < given.size(); ++input) {
    const auto& own = model.inputs[input].shape;
    if (own && own->size() != given[input].size()) return given;
    for (std::size_t axis = 0; axis < given[input].size(); ++axis) {
      if (own && (*own)[axis].size > 0) {
        declared[input][axis] = (*own)[axis].size;
      } else {
        dynamic.emplace_back(input, axis);
      }
    }
  }
  for (const auto& [input, axis] : dynamic) {
    for (std::size_t other = 0; other < given.size(); ++other) {
      if (axis < given[other].size() && given[other][axis] == given[input][axis] &&
          declared[other][axis] != given[other][axis])
        declared[input][axis] = declared[other][axis];
    }
  }
  return declared;
}

/// The axis of its first input along which a node picks or steps, if there is just one.
std::optional<int> picked_axis(const Call& call) {
  if (call.node.type == "Gather") return call.axis(0);
  if (call.node.type == "LSTM" || call.node.type == "GRU" || call.node.type == "RNN")
    return call.node.integer("layout", 0) != 0 ? 1 : 0;
  if (call.node.type != "Slice" || call.list("starts", 1).size() != 1) return {};
  const bool is_whole = call.list("starts", 1)[0] == 0 && call.list("ends", 2)[0].number() >= INT32_MAX;
  const std::vector<int> axes = call.axes(3, static_cast<int>(call.shape(0).size()));
  return is_whole ? std::nullopt : std::optional(axes.empty() ? 0 : axes[0]);
}

/// Whether a node is a constant that was repeated for each sample, as a class token or a first state is.
bool repeats(const Model& model, const Graph& graph, NodeId id, SampleAxis at, std::int64_t samples) {
  std::vector<bool> needed(id + 1);
  needed[id] = true;
  Weights weights;
  for (NodeId each = id; each >= 0; --each) {
    if (!needed[each]) continue;
    if (graph[each].as<op::Input>()) return false;
    for (const NodeId input : graph[each].inputs) needed[input] = true;
    if (const auto* weight = graph[each].as<op::Weight>(); weight && samples > 1)
      weights.emplace(weight->name, model.tensors.at(weight->name).floats());
  }
  if (samples == 1) return true;
  const auto [shape, values] = evaluate_node(graph, id, weights);
  const std::int64_t stride = at.step * element_count({shape.begin() + at.axis + 1, shape.end()});
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != values[i - i / stride % samples * stride]) return false;
  }
  return true;
}

bool all_known(const std::vector<Sizes>& shapes) {
  return std::ranges::all_of(shapes, [](const Sizes& shape) { return known(shape); });
}

/// Makes the summary of one piece that of `count` samples. `rows` has each layer's node.
void restate(Trace& trace, const std::vector<NodeId>& rows, const Samples& samples, const Size& count) {
  const auto grow = [&](Size& size) { size = size / trace.piece * count; };
  const auto grow_shape = [&](Sizes& shape, NodeId node) {
    const std::vector<SampleAxis>& axes = samples.axes[node];
    if (axes.empty()) return;
    if (axes.back().axis < 0 && (axes.size() == 1 || shape[axes[0].axis] != 1)) {
      shape.insert(shape.begin(), count);
    } else {
      grow(shape[axes[0].axis]);
    }
  };
  Summary& summary = trace.summary;
  for (std::size_t i = 0; i < summary.inputs.size(); ++i)
    grow_shape(summary.inputs[i].shape, trace.graph.inputs[i].node);
  for (std::size_t i = 0; i < summary.outputs.size(); ++i)
    grow_shape(summary.outputs[i].shape, trace.graph.outputs[i].node);
  summary.mult_adds = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    LayerSummary& layer = summary.layers[i];
    grow_shape(layer.output, rows[i]);
    if (!samples.axes[rows[i]].empty()) {
      grow(layer.bytes);
      grow(layer.mult_adds);
    }
    summary.mult_adds = summary.mult_adds + layer.mult_adds;
  }
}

class Resizer {
 public:
  Resizer(const Model& model, const Traversal& traverse, const std::vector<Sizes>& given)
      : model_(model),
        traverse_(traverse),
        given_(given),
        declared_(declared_shapes(model, given)),
        piece_(given) {
    for (std::size_t input = 0; input < given.size(); ++input) {
      if (given[input].empty() || given[input][0] == declared_[input][0]) continue;
      piece_[input][0] = declared_[input][0];
      batched_.push_back(input);
    }
  }

  Trace trace(Tracer::Goal goal) const {
    if (declared_ == given_ || !all_known(declared_)) return traverse_(given_, goal, {});
    if (!all_known(piece_)) {
      // Letters for a map ask what the nodes need, which a summary's remarks can say.
      const std::string cause = find_dependence(model_, traverse_, declared_, piece_).unremarked_cause;
      if (!cause.empty()) refuse_because(cause);
      return traverse_(given_, goal, {});
    }
    const Dependence on_any = find_dependence(model_, traverse_, declared_, given_);
    if (on_any.cause.empty()) return traverse_(given_, goal, {});
    if (piece_ != declared_) {
      const Dependence on_map =
          batched_.empty() ? on_any : find_dependence(model_, traverse_, declared_, piece_);
      if (!on_map.cause.empty()) refuse_because(on_map.cause);
    }
    if (on_any.computes_with_size) refuse_pieces(on_any, "it computes with its batch size");
    return trace_in_pieces(on_any, goal);
  }

 private:
  [[noreturn]] void refuse_because(const std::string& cause) const {
    const auto listed = [](const std::vector<Sizes>& shapes) {
      std::string text;
      for (const Sizes& shape : shapes) text += (text.empty() ? "" : " and ") + to_string(shape);
      return text;
    };
    throw input_error(
        "the model was exported for {} and cannot take {}: {}. Export it for this size, or with dynamic axes",
        listed(declared_), listed(given_), cause);
  }

  [[noreturn]] void refuse_pieces(const Dependence& dependence, std::string_view why) const {
    refuse_because(fmt::format("{}; and it cannot run in pieces, since {}", dependence.cause, why));
  }

  Trace trace_in_pieces(const Dependence& dependence, Tracer::Goal goal) const {
    const Size& count = given_[batched_[0]][0];
    Batch batch{.samples = declared_[batched_[0]][0].number()};
    for (const std::size_t input : batched_) {
      if (given_[input][0] != count || declared_[input][0] != batch.samples)
        refuse_pieces(dependence, "its inputs differ in their first axes");
    }
    std::vector<NodeId> rows;
    const auto note = [&](const Step& step, const Call& call, const Value& result) {
      if (!step.varies) return;
      rows.push_back(std::get<Traced>(result).node);
      if (call.node.type == "Squeeze") batch.squeezes[rows.back()] = call.tensor(0).node;
      const std::optional<int> axis = call.inputs[0].varies ? picked_axis(call) : std::nullopt;
      if (axis && call.shape(0)[*axis] == 1)
        batch.picks.push_back({call.tensor(0).node, *axis, call.node.name});
    };
    Trace trace = traverse_(piece_, Tracer::Goal::graph, note);
    for (const std::size_t input : batched_) batch.inputs.push_back(trace.graph.inputs[input].node);
    batch.repeats = [&](NodeId id, SampleAxis at) {
      return repeats(model_, trace.graph, id, at, batch.samples);
    };
    const Samples samples = follow_samples(trace.graph, batch);
    if (samples.mixed_by) {
      refuse_pieces(dependence,
                    fmt::format("{} does not keep the first axis as separate samples", *samples.mixed_by));
    }

    trace.piece = batch.samples;
    restate(trace, rows, samples, count);
    if (goal == Tracer::Goal::summary) return {.summary = std::move(trace.summary), .piece = trace.piece};
    std::vector<Shape> outputs;
    outputs.reserve(trace.summary.outputs.size());
    for (const Summary::Port& output : trace.summary.outputs) outputs.push_back(to_shape(output.shape));
    trace.graph = in_pieces(trace.graph, samples.held, batch.samples, count.number(), outputs);
    return trace;
  }

  const Model& model_;
  const Traversal& traverse_;
  const std::vector<Sizes>& given_;
  std::vector<Sizes> declared_;
  std::vector<Sizes> piece_;          ///< As given, but for the declared batch.
  std::vector<std::size_t> batched_;  ///< The inputs whose first axis differs.
};

}  // namespace

Trace trace_resized(const Model& model, const Traversal& traverse, const std::vector<Sizes>& shapes,
                    Tracer::Goal goal) {
  return Resizer(model, traverse, shapes).trace(goal);
}

}  // namespace convolt::onnx
