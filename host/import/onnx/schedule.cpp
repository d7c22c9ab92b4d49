#include "host/import/onnx/schedule.hpp"

#include <algorithm>
#include <set>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

const std::unordered_map<std::string_view, Operator>& operator_table() {
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> all;
    for (const auto& rows : {window_operators, product_operators, elementwise_operators, reduction_operators,
                             view_operators, resampling_operators, gather_operators, selection_operators,
                             einsum_operators, sequence_operators, cast_operators, constant_operators}) {
      for (const Operator& op : rows()) all.emplace(op.type, op);
    }
    return all;
  }();
  return table;
}

/// The rule of ConstantOfShape sees its value before its one input.
bool must_know(const Step& step, std::size_t input) {
  return step.op && step.op->must_know(step.node->type == "ConstantOfShape" ? input + 1 : input);
}

bool reads_only_shape(const NodeProto& node) {
  return node.type == "Shape" || node.type == "Size" || node.type == "SequenceLength";
}

std::string why_unknown(const NodeProto& node) {
  const auto has = [&](std::string_view part) { return node.type.find(part) != std::string_view::npos; };
  if (node.type == "NonZero" || node.type == "NonMaxSuppression" || node.type == "Unique" ||
      node.type == "Compress")
    return "the shape of its result depends on data, which is not supported";
  if (has("Quantize") || has("Dequantize") || has("QLinear") || has("Integer")) {
    return "quantised operators are not supported; use the model as it was before quantising";
  }
  return node.domain.empty() ? "not supported" : fmt::format("the domain {} is not supported", node.domain);
}

bool takes(const Operator& op, const NodeProto& node, std::int64_t integer_type) {
  if (reads_only_shape(node) || op.work == Operator::Work::movement) return true;
  const std::optional<Scalar> scalar = scalar_of(integer_type);
  // These mostly hold bit patterns, which a float would round.
  if (scalar == Scalar::u32 || scalar == Scalar::u64) return node.type == "Cast" && !node.gives_integers();
  const bool is_wide = scalar == Scalar::i32 || scalar == Scalar::i64;
  return op.integer_data == Operator::IntegerData::any ||
         (is_wide && op.integer_data == Operator::IntegerData::wide);
}

class Scheduler {
 public:
  explicit Scheduler(const Model& model) : model_(model) {}

  Schedule run() && {
    for (const auto& [name, tensor] : model_.tensors) define(name, Origin::file);
    for (const Port& input : model_.inputs) {
      if (!scalar_of(input.data_type))
        throw input_error("the input '{}' is not a tensor of real numbers", input.name);
      define(input.name, Origin::elements);
    }
    result_.steps = follow_origins(model_.nodes);
    for (const Port& output : model_.outputs) usage(output.name, "the model's outputs").used = true;
    follow_uses(result_.steps);
    settle(result_.steps);
    refuse_unsupported();
    return std::move(result_);
  }

 private:
  /// A Loop's body is followed again until its values stop changing.
  void define(std::string_view name, Origin origin) {
    const auto [place, fresh] = result_.values.try_emplace(name);
    if (!fresh && !again_) throw input_error("two values are named '{}'", name);
    place->second.origin = origin;
  }

  void count_visit() {
    if (++visits_ > 1 << 22) throw input_error("the model's loops are too intricate to follow");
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

  std::vector<Step> follow_origins(const std::vector<NodeProto>& nodes) {
    std::vector<Step> steps;
    steps.reserve(nodes.size());
    for (const NodeProto& node : nodes) steps.push_back(follow_origins(node));
    return steps;
  }

  Step follow_origins(const NodeProto& node) {
    count_visit();
    Step step{&node, find_operator(node)};
    const std::vector<Subgraph*> bodies = node.bodies();
    Origin origin = Origin::file;
    each(node, node.inputs, [&](std::size_t i, const Usage& input) {
      if (bodies.empty() || must_know(step, i)) origin = std::max(origin, input.origin);
    });
    if (reads_only_shape(node)) origin = std::min(origin, Origin::shapes);
    const bool is_loop = node.type == "Loop";
    for (const Subgraph* body : bodies)
      step.bodies.push_back(is_loop ? follow_loop(node, *body, origin) : follow_origins(body->nodes));

    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      Origin own = origin;
      for (const Subgraph* body : bodies) {
        own = std::max(own, usage(body->outputs[i + (is_loop ? 1 : 0)].name, node.name).origin);
        if (i + 2 < body->inputs.size())
          own = std::max(own, usage(body->inputs[i + 2].name, node.name).origin);
      }
      if (!node.outputs[i].empty()) define(node.outputs[i], own);
      step.varies |= own == Origin::elements;
    }
    return step;
  }

  /// `count` is the origin of the number of iterations.
  std::vector<Step> follow_loop(const NodeProto& node, const Subgraph& body, Origin count) {
    for (std::size_t i = 0; i < body.inputs.size(); ++i)
      define(body.inputs[i].name,
             i < 2 ? std::min(count, Origin::shapes) : usage(node.inputs[i], node.name).origin);
    const bool was_again = again_;
    std::vector<Step> steps;
    for (bool changed = true; std::exchange(changed, false); again_ = true) {
      steps = follow_origins(body.nodes);
      for (std::size_t i = 2; i < body.inputs.size(); ++i) {
        count_visit();
        Origin& carried = usage(body.inputs[i].name, node.name).origin;
        const Origin next = usage(body.outputs[i - 1].name, node.name).origin;
        changed |= next > carried;
        carried = std::max(carried, next);
      }
    }
    again_ = was_again;
    return steps;
  }

  void follow_uses(std::vector<Step>& steps) {
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) follow_uses(*step);
  }

  void follow_uses(Step& step) {
    count_visit();
    const NodeProto& node = *step.node;
    each(node, node.outputs, [&](std::size_t, const Usage& output) {
      step.used |= output.used;
      step.wanted |= output.wanted;
    });
    if (!step.used) return;
    // Integers that are no data are exact, since they are computed on the spot.
    step.wanted |= !step.varies && node.gives_integers();
    for (std::size_t i = 0; i < step.bodies.size(); ++i)
      follow_body_uses(node, *node.bodies()[i], step.bodies[i]);
    each(node, node.inputs, [&](std::size_t i, Usage& input) {
      input.used = true;
      input.wanted |= (step.wanted && !reads_only_shape(node) && step.bodies.empty()) || must_know(step, i);
    });
  }

  void follow_body_uses(const NodeProto& node, const Subgraph& body, std::vector<Step>& steps) {
    const auto of = [&](std::string_view name) -> Usage& { return usage(name, node.name); };
    const std::size_t first = body.outputs.size() - node.outputs.size();
    for (const Port& output : body.outputs) of(output.name).used = true;
    each(node, node.outputs, [&](std::size_t i, const Usage& output) {
      of(body.outputs[first + i].name).wanted |= output.wanted;
    });
    for (bool changed = true; std::exchange(changed, false);) {
      follow_uses(steps);
      for (std::size_t i = 2; i < body.inputs.size(); ++i) {
        count_visit();
        Usage& next = of(body.outputs[i - 1].name);
        changed |= of(body.inputs[i].name).wanted && !next.wanted;
        next.wanted |= of(body.inputs[i].name).wanted;
        of(node.inputs[i]).wanted |= next.wanted;
      }
    }
  }

  /// Drops the steps that no output depends on, and finds what is wrong with the others.
  void settle(std::vector<Step>& steps) {
    std::erase_if(steps, [](const Step& step) { return !step.used; });
    for (Step& step : steps) {
      step.objection = objection(step);
      for (std::vector<Step>& body : step.bodies) settle(body);
    }
  }

  std::string control_objection(const Step& step) {
    const NodeProto& node = *step.node;
    if (step.bodies.empty()) return "its graphs are missing, or do not have its inputs and outputs";
    bool on_data =
        node.type == "Loop" && usage(node.bodies()[0]->outputs[0].name, node.name).origin == Origin::elements;
    each(node, node.inputs, [&](std::size_t i, const Usage& input) {
      on_data |= must_know(step, i) && input.origin == Origin::elements;
    });
    return on_data ? "control flow is supported only on constants and shapes, not on the model's data" : "";
  }

  std::string objection(const Step& step) {
    const NodeProto& node = *step.node;
    if (!step.op) return why_unknown(node);
    if (node.type == "If" || node.type == "Loop") return control_objection(step);
    const Operator& op = *step.op;
    std::string reason;
    each(node, node.inputs, [&](std::size_t i, const Usage& input) {
      if (input.origin != Origin::elements) return;
      if (must_know(step, i)) {
        reason =
            op.must_know(0)
                ? "supported only on constants and shapes, not on the model's data"
                : fmt::format("input {} depends on the model's data, but must be known when planning", i);
      } else if (reason.empty() && is_integer_type(node.input_types[i]) &&
                 !takes(op, node, node.input_types[i])) {
        reason = "integers of this type must be cast to float first";
      }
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

  /// The data that refused nodes read, and that can itself be computed.
  std::string results_before_refusals() {
    std::set<std::string_view> computed;
    std::set<std::string_view> lost;
    std::string names;
    for (const Step& step : result_.steps) {
      const NodeProto& node = *step.node;
      const bool runs = step.objection.empty() &&
                        std::ranges::none_of(node.inputs, [&](auto name) { return lost.contains(name); });
      for (const std::string_view name : node.inputs) {
        if (!runs && computed.erase(name) > 0) names += fmt::format("{}{}", names.empty() ? "" : ",", name);
      }
      each(node, node.outputs, [&](std::size_t i, const Usage&) {
        if (!runs || step.varies) (runs ? computed : lost).insert(node.outputs[i]);
      });
    }
    return names;
  }

  void refuse_unsupported() {
    std::map<std::pair<std::string_view, std::string>, std::string> groups;
    int count = 0;
    for (const Step& step : result_.steps) {
      if (step.objection.empty()) continue;
      std::string& names = groups[{step.node->type, step.objection}];
      names += (names.empty() ? "" : ", ") + step.node->name;
      ++count;
    }
    if (count == 0) return;
    std::string list;
    for (const auto& [cause, names] : groups)
      list += fmt::format("\n  {} ({}): {}", cause.first, names, cause.second);
    throw input_error("{} of the model's nodes cannot be run:{}\n{}", count, list,
                      advice_to_cut(results_before_refusals()));
  }

  const Model& model_;
  Schedule result_;
  bool again_ = false;
  int visits_ = 0;
};

}  // namespace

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

std::string advice_to_cut(std::string_view results) {
  return fmt::format(
      "To run the part of the model that comes before, name its results with --outputs, or with "
      "`outputs` in `load` and `load_network`{}{}",
      results.empty() ? "" : ": ", results);
}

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
