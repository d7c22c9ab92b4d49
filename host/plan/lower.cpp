#include "host/plan/lower.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/families/glue.hpp"
#include "host/plan/lower_chains.hpp"
#include "host/plan/lower_reductions.hpp"

namespace convolt {
namespace {

class Lowering {
 public:
  Lowering(Program& program, const Placements& placements, const Choosing& choosing)
      : graph_(program.graph),
        places_(placements),
        prefers_pool_(choosing.options.family == "pool"),
        builder_(program, placements),
        layers_(builder_, placements, choosing),
        chains_(builder_, placements, layers_, choosing),
        done_(graph_.size()) {
    for (const NodeId head : places_.head) {
      if (head != no_node) done_[head] = true;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!graph_[id].as<op::Map>() || as_elementwise(graph_[id])) continue;
      for (const NodeId input : graph_[id].inputs) reductions_.insert({at(input).buffer, id});
    }
  }

  void run() {
    // An output is copied as soon as it is there, while the caches hold it and so that its buffer is free
    // sooner.
    const std::multimap<NodeId, std::size_t> outputs = outputs_by_node(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!places_.constant[id] && !done_[id] && element_count(graph_[id].shape) > 0) lower_named(id);
      for (auto [output, end] = outputs.equal_range(id); output != end; ++output) {
        builder_.layer = graph_.outputs[output->second].name;
        builder_.copy(places_.of_output[output->second], at(id));
      }
    }
  }

 private:
  void lower_named(NodeId id) try {
    builder_.layer = graph_[places_.head_or_self(id)].layer;
    if (!chains_.add(id)) lower_node(id);
  } catch (const InputError& error) {
    throw input_error("layer {}: {}", builder_.layer, error.what());
  }

  const Placement& at(NodeId id) const { return places_.of_node[id]; }

  void lower_node(NodeId id) {
    const Node& node = graph_[id];
    if (is_window_op(graph_[places_.head_or_self(id)])) {
      if (!add_long_pool(id)) add_layer(id);
    } else if (const auto* map = node.as<op::Map>()) {
      add_any_map(builder_, *map, at(id), operands_of(id),
                  moments_.contains(id) ? &moments_.at(id) : nullptr);
    } else if (const auto* resample = node.as<op::Resample>()) {
      Launch launch = builder_.start({*resample, node.shape});
      builder_.bind(launch, Role::output, at(id));
      builder_.bind(launch, Role::input, at(node.inputs[0]));
      launch.call = resample_call(launch.region);
      builder_.add(std::move(launch));
    } else if (const auto* gather = node.as<op::Gather>()) {
      add_selection(id, {*gather, node.shape}, gather_call);
    } else if (const auto* top = node.as<op::TopK>()) {
      add_selection(id, {*top, node.shape}, top_k_call);
    } else if (node.as<op::Concat>()) {
      const std::vector<Placement> parts = Placements::parts_of(graph_, id, at(id));
      for (std::size_t i = 0; i < parts.size(); ++i) builder_.copy(parts[i], at(node.inputs[i]));
    } else if (node.as<op::Reshape>() && !at(node.inputs[0]).reshaped(node.shape)) {
      builder_.copy(at(id).reshaped(graph_[node.inputs[0]].shape).value(), at(node.inputs[0]));
    }
  }

  std::vector<Placement> operands_of(NodeId id) const {
    std::vector<Placement> operands(graph_[id].inputs.size());
    std::ranges::transform(graph_[id].inputs, operands.begin(), [&](NodeId input) { return at(input); });
    return operands;
  }

  /// With the moments that the norms after it can use.
  void add_layer(NodeId id) {
    std::vector<NodeId> norms;
    for (auto [reader, end] = reductions_.equal_range(at(id).buffer); reader != end; ++reader) {
      const NodeId norm = reader->second;
      if (can_use_moments(builder_, *graph_[norm].as<op::Map>(), at(norm), operands_of(norm), at(id)))
        norms.push_back(norm);
    }
    done_[layers_.add(id, !norms.empty())] = true;
    const Launch& launch = builder_.program.launches.back();
    if (!launch.region.takes_moments) return;
    for (const NodeId norm : norms)
      moments_[norm] = {at(id), launch.workspace.buffer, launch.call.workspace_bytes};
  }

  void add_selection(NodeId id, Region::Operator head, Call call_for(const Region&)) {
    Launch launch = builder_.start(std::move(head));
    builder_.bind(launch, Role::output, at(id));
    for (const NodeId input : graph_[id].inputs)
      builder_.bind(launch, launch.slots.size() == 1 ? Role::input : Role::operand, at(input));
    launch.call = call_for(launch.region);
    builder_.add(std::move(launch));
  }

  /// No family spreads one window over blocks, so a global pool of a few large maps runs as a reduction.
  bool add_long_pool(NodeId id) {
    constexpr Offset least_pixels = 16384;
    const NodeId head = places_.head_or_self(id);
    const NodeId x = graph_[head].inputs[0];
    std::optional<op::Map> map = as_reduction(graph_[head], graph_[x].shape);
    if (!map || prefers_pool_ ||
        element_count(at(x).view.typical_shape()) < least_pixels * element_count(at(id).view.typical_shape()))
      return false;
    std::vector<Placement> operands{at(x)};
    if (head != id) {
      std::vector<Expression> arguments;
      for (const NodeId input : graph_[id].inputs) {
        arguments.push_back(input == head ? map->expression : operand(static_cast<int>(operands.size())));
        if (input != head) operands.push_back(at(input));
      }
      map->expression = graph_[id].as<op::Map>()->expression.substitute(arguments);
    }
    return map->expression.steps().size() <= max_steps && add_in_chunks(builder_, *map, at(id), operands);
  }

  const Graph& graph_;
  const Placements& places_;
  bool prefers_pool_;
  ProgramBuilder builder_;
  LayerLowering layers_;
  ChainLowering chains_;
  std::vector<bool> done_;                      ///< The node is part of another's launch.
  std::multimap<BufferId, NodeId> reductions_;  ///< The Maps with reductions that read each buffer.
  std::map<NodeId, Moments> moments_;           ///< By the Map that uses them.
};

/// Keeps the inputs, the outputs and the buffers that some launch uses.
void drop_unused_buffers(Program& program) {
  std::vector<Buffer> kept;
  std::vector<BufferId> moved(program.buffers.size(), -1);
  const auto keep = [&](BufferId id) {
    if (moved[id] < 0) {
      moved[id] = static_cast<BufferId>(kept.size());
      kept.push_back(program.buffers[id]);
    }
    return moved[id];
  };
  for (const Graph::Port& input : program.graph.inputs) keep(input.node);
  for (int i = 0; i < std::ssize(program.outputs); ++i) keep(program.graph.size() + i);
  for (auto* launches : {&program.setup, &program.launches}) {
    for (Launch& launch : *launches)
      for_each_address(launch, [&](Address& address) { address.buffer = keep(address.buffer); });
  }
  program.buffers = std::move(kept);
}

}  // namespace

void lower(Program& program, const Placements& placements, const Choosing& choosing) {
  Lowering(program, placements, choosing).run();
  drop_unused_buffers(program);
  lay_out_arena(program);
}

}  // namespace convolt
