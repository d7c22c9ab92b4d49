#include "host/import/onnx/schedule.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

const std::unordered_map<std::string_view, Operator>& operator_table() {
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> all;
    for (const auto& rows : {window_operators, product_operators, elementwise_operators, reduction_operators,
                             view_operators, resampling_operators, cast_operators, constant_operators}) {
      for (const Operator& op : rows()) all.emplace(op.type, op);
    }
    return all;
  }();
  return table;
}

const Operator* find_operator(const NodeProto& node) {
  std::string_view type = node.type;
  if (type.find(' ') != std::string_view::npos || !node.domain.empty()) return nullptr;
  if (type == "Cast") {
    const Shape to = node.list("to");
    const std::optional<Scalar> scalar = to.size() == 1 ? scalar_of(to[0]) : std::nullopt;
    if (scalar && is_integer(*scalar)) type = "Cast to integers";
  }
  const auto found = operator_table().find(type);
  return found == operator_table().end() ? nullptr : &found->second;
}

/// The rule of ConstantOfShape sees its value before its one input.
bool must_know(const Step& step, std::size_t input) {
  return step.op && step.op->must_know(step.node->type == "ConstantOfShape" ? input + 1 : input);
}

bool reads_only_shape(const NodeProto& node) { return node.type == "Shape" || node.type == "Size"; }

std::string why_unknown(const NodeProto& node) {
  const auto has = [&](std::string_view part) { return node.type.find(part) != std::string_view::npos; };
  if (node.type == "Loop" || node.type == "If" || node.type == "Scan" || has("Sequence")) {
    return "control flow and sequences are not supported; if PyTorch's exporter made this from a model that "
           "has "
           "none, export with dynamo=False and fixed sizes";
  }
  if (has("Quantize") || has("Dequantize") || has("QLinear") || has("Integer")) {
    return "quantised operators are not supported; use the model as it was before quantising";
  }
  return node.domain.empty() ? "not supported" : fmt::format("the domain {} is not supported", node.domain);
}

class Scheduler {
 public:
  explicit Scheduler(const Model& model) : model_(model) {}

  Schedule run() && {
    for (const auto& [name, tensor] : model_.tensors) define(name, {});
    for (const Port& input : model_.inputs) {
      const std::optional<Scalar> scalar = scalar_of(input.data_type);
      if (!scalar) throw input_error("the input '{}' is not a tensor of real numbers", input.name);
      define(input.name, {.origin = Origin::elements, .integer_input = is_integer(*scalar)});
    }
    std::vector<Step> all;
    all.reserve(model_.nodes.size());
    for (const NodeProto& node : model_.nodes) all.push_back(follow_origins(node));
    for (const Port& output : model_.outputs) usage(output.name, "the model's outputs").used = true;
    for (auto step = all.rbegin(); step != all.rend(); ++step) {
      if (follow_uses(*step)) result_.steps.push_back(*step);
    }
    std::ranges::reverse(result_.steps);
    refuse_unsupported();
    return std::move(result_);
  }

 private:
  void define(std::string_view name, const Usage& usage) {
    if (!result_.values.emplace(name, usage).second) throw input_error("two values are named '{}'", name);
  }

  Usage& usage(std::string_view name, std::string_view reader) {
    const auto found = result_.values.find(name);
    if (found == result_.values.end()) {
      throw input_error(
          "'{}', which {} reads, is not an input, an initialiser or the result of an earlier node", name,
          reader);
    }
    return found->second;
  }

  /// Calls `visit(index, usage)` for each of a node's inputs or outputs that is not left out.
  template <class Visit>
  void each(const NodeProto& node, const std::vector<std::string_view>& names, Visit&& visit) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) visit(i, usage(names[i], node.name));
    }
  }

  Step follow_origins(const NodeProto& node) {
    const Operator* op = find_operator(node);
    Usage result;
    each(node, node.inputs, [&](std::size_t, const Usage& input) {
      result.origin = std::max(result.origin, input.origin);
      result.integer_input |= input.integer_input && op && op->work == Operator::Work::movement;
    });
    if (reads_only_shape(node)) result.origin = std::min(result.origin, Origin::shapes);
    for (const std::string_view name : node.outputs) {
      if (!name.empty()) define(name, result);
    }
    return {&node, op, result.origin == Origin::elements};
  }

  /// Whether an output of the model depends on the step.
  bool follow_uses(Step& step) {
    const NodeProto& node = *step.node;
    bool used = false;
    each(node, node.outputs, [&](std::size_t, const Usage& output) {
      used |= output.used;
      step.wanted |= output.wanted;
    });
    if (!used) return false;
    each(node, node.inputs, [&](std::size_t i, Usage& input) {
      input.used = true;
      input.wanted |= (step.wanted && !reads_only_shape(node)) || must_know(step, i);
    });
    return true;
  }

  std::string objection(const Step& step) {
    const NodeProto& node = *step.node;
    if (!step.op) return why_unknown(node);
    const Operator& op = *step.op;
    std::string reason;
    const bool takes_integers =
        op.work == Operator::Work::movement || node.type == "Cast" || reads_only_shape(node);
    each(node, node.inputs, [&](std::size_t i, const Usage& input) {
      if (input.integer_input && !takes_integers) reason = "an integer input must be cast to float first";
      if (input.origin != Origin::elements || !must_know(step, i)) return;
      reason = op.must_know(0)
                   ? "supported only on constants and shapes, not on the model's data"
                   : fmt::format("input {} depends on the model's data, but must be known when planning", i);
    });
    each(node, node.outputs, [&](std::size_t i, const Usage& output) {
      if (i == 0 || !output.used || op.traces_several) return;
      reason =
          node.type == "MaxPool" ? "pooling indices are not supported" : "only its first output is supported";
    });
    try {
      return reason.empty() && op.objection ? op.objection(node) : reason;
    } catch (const InputError& error) {
      return error.what();
    }
  }

  void refuse_unsupported() {
    std::map<std::pair<std::string_view, std::string>, std::string> groups;
    int count = 0;
    for (const Step& step : result_.steps) {
      const std::string reason = objection(step);
      if (reason.empty()) continue;
      std::string& names = groups[{step.node->type, reason}];
      names += (names.empty() ? "" : ", ") + step.node->name;
      ++count;
    }
    std::string list;
    for (const auto& [cause, names] : groups)
      list += fmt::format("\n  {} ({}): {}", cause.first, names, cause.second);
    if (count > 0) throw input_error("{} of the model's nodes cannot be run:{}", count, list);
  }

  const Model& model_;
  Schedule result_;
};

}  // namespace

std::vector<std::string_view> operator_types() {
  // These two are gone by the time that a model is scheduled.
  std::vector<std::string_view> types{"Constant", "CastLike"};
  for (const auto& [type, op] : operator_table()) {
    if (type.find(' ') == std::string_view::npos) types.push_back(type);
  }
  return types;
}

Schedule schedule(const Model& model) { return Scheduler(model).run(); }

}  // namespace convolt::onnx
