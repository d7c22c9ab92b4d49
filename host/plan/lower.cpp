#include "host/plan/lower.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "host/base/error.hpp"
#include "host/families/family.hpp"
#include "host/families/glue.hpp"

namespace convolt {
namespace {

Address address_of(const Placement& place) {
  return {place.buffer, place.offset * bytes_of(place.view.type), place.view};
}

Offset bytes_of(const View& view) { return element_count(view.shape) * bytes_of(view.type); }

/// The pool as part of a convolution, if its windows tile its input and are small enough.
std::optional<FusedPool> as_fused(const Node& node, const Shape& input) {
  const auto* pool = node.as<op::Pool>();
  if (!pool || pool->adaptive || pool->divisor != 0) return std::nullopt;
  FusedPool fused{.average = pool->mode != op::Pool::Mode::max};
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = pool->window[a];
    const bool tiles = axis == Axis{axis.kernel, axis.kernel} &&
                       spatial_extents(node.shape)[a] == spatial_extents(input)[a] / axis.kernel;
    if (!tiles || axis.kernel > 8) return std::nullopt;
    fused.window[a] = static_cast<int>(axis.kernel);
  }
  const int size = fused.size();
  return size == 2 || size == 4 || size == 8 ? std::optional(fused) : std::nullopt;
}

/// A convolution or pool with its tensors in memory that it can read.
struct Layer {
  NodeId head;
  Placement x;
  Expression epilogue = operand(0);
  std::vector<Placement> operands;
};

/// A problem's best candidate, ready to launch.
struct Choice {
  Launch launch;
  double cost = 0;
  double us = 0;  ///< If it was tuned.
};

class Lowering {
 public:
  Lowering(Program& program, const Placements& placements, const PlanOptions& options, const Chooser& choose)
      : program_(program),
        graph_(program.graph),
        places_(placements),
        options_(options),
        choose_(choose),
        only_reader_(graph_.size(), no_node),
        done_(graph_.size()) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      program.buffers.push_back(
          {places_.constant[id] ? Buffer::Kind::constant : Buffer::Kind::arena, id, bytes_of(at(id).view)});
      for (const NodeId input : graph_[id].inputs)
        only_reader_[input] = places_.readers[input] == 1 ? id : no_node;
      if (places_.head[id] != no_node) done_[places_.head[id]] = true;
    }
    for (int i = 0; i < std::ssize(graph_.inputs); ++i) {
      Buffer& buffer = program.buffers[graph_.inputs[i].node];
      buffer = {Buffer::Kind::input, i, buffer.bytes};
    }
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      program.buffers.push_back({Buffer::Kind::output, i, bytes_of(places_.of_output[i].view)});
    }
  }

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (places_.constant[id] || done_[id] || element_count(graph_[id].shape) == 0) continue;
      layer_ = graph_[places_.head[id] == no_node ? id : places_.head[id]].layer;
      try {
        lower_node(id);
      } catch (const InputError& error) {
        throw input_error("layer {}: {}", layer_, error.what());
      }
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      layer_ = graph_.outputs[i].name;
      copy(places_.of_output[i], at(graph_.outputs[i].node));
    }
  }

 private:
  const Placement& at(NodeId id) const { return places_.of_node[id]; }

  void lower_node(NodeId id) {
    const Node& node = graph_[id];
    if (is_window_op(node) || places_.head[id] != no_node) {
      lower_layer(id);
    } else if (const auto* map = node.as<op::Map>()) {
      std::vector<Placement> operands(node.inputs.size());
      std::ranges::transform(node.inputs, operands.begin(), [&](NodeId input) { return at(input); });
      add_map(*map, at(id), operands);
    } else if (const auto* resample = node.as<op::Resample>()) {
      Launch launch{layer_, resample_call(*resample, at(id).view, at(node.inputs[0]).view),
                    address_of(at(id)), address_of(at(node.inputs[0]))};
      launch.op = node.op;
      if (const Offset bytes = std::ssize(launch.call.table); bytes > 0)
        launch.w = {add_buffer(Buffer::Kind::table, bytes, program_.launches.size())};
      program_.launches.push_back(std::move(launch));
    } else if (node.as<op::Concat>()) {
      const std::vector<Placement> parts = Placements::parts_of(graph_, id, at(id));
      for (std::size_t i = 0; i < parts.size(); ++i) copy(parts[i], at(node.inputs[i]));
    } else if (node.as<op::Reshape>() && !at(node.inputs[0]).reshaped(node.shape)) {
      copy(at(id).reshaped(graph_[node.inputs[0]].shape).value(), at(node.inputs[0]));
    }
  }

  BufferId add_buffer(Buffer::Kind kind, Offset bytes, std::size_t index = 0) {
    program_.buffers.push_back({kind, static_cast<int>(index), bytes});
    return static_cast<BufferId>(program_.buffers.size()) - 1;
  }

  void add_map(const op::Map& map, const Placement& y, const std::vector<Placement>& operands) {
    Launch launch{.layer = layer_, .y = address_of(y), .op = map};
    std::vector<View> views;
    for (const Placement& place : operands) {
      views.push_back(place.view);
      launch.operands.push_back(address_of(place));
    }
    launch.call = map_call(map, y.view, views, program_.device);
    program_.launches.push_back(std::move(launch));
  }

  void copy(const Placement& to, const Placement& from) {
    if (element_count(to.view.shape) > 0 && !to.coincides(from)) add_map({operand(0)}, to, {from});
  }

  /// What a convolution or pool reads its input as.
  DType operand_type(NodeId id) const {
    const Node& node = graph_[id];
    return node.as<op::Conv>() ? node.multiplied_as : graph_[node.inputs[0]].type;
  }

  Placement channels_last_copy(const Placement& from, Storage type) {
    const View view{from.view.shape, dense_strides(from.view.shape, axis_order(from.view.rank(), nhwc)),
                    type};
    Placement to{add_buffer(Buffer::Kind::arena, bytes_of(view)), 0, view};
    copy(to, from);
    return to;
  }

  Layer prepare(NodeId id) {
    const NodeId head = places_.head[id] == no_node ? id : places_.head[id];
    Layer layer{head, at(graph_[head].inputs[0])};
    const Storage type = stored_as(operand_type(head));
    if (!layer_layout(layer.x.view) || layer.x.view.type != type) layer.x = channels_last_copy(layer.x, type);
    if (head == id) return layer;
    std::vector<Expression> renumbered;
    for (const NodeId input : graph_[id].inputs) {
      if (input != head) {
        Placement place = at(input);
        place.view = place.view.broadcast_to(graph_[id].shape);
        layer.operands.push_back(layer_strides(place.view) ? place
                                                           : channels_last_copy(place, place.view.type));
      }
      renumbered.push_back(operand(input == head ? 0 : static_cast<int>(layer.operands.size())));
    }
    layer.epilogue = graph_[id].as<op::Map>()->expression.substitute(renumbered);
    return layer;
  }

  Choice choose(const Layer& layer, const Placement& y, FusedPool pool = no_pool) {
    Operation operation = operation_of(graph_, layer.head);
    operation.dtype = operand_type(layer.head);
    std::vector<View> operands(layer.operands.size());
    std::ranges::transform(layer.operands, operands.begin(), &Placement::view);
    const Problem problem({std::move(operation), layer.x.view, y.view, layer.epilogue, operands, pool});

    // Networks repeat their layers, and ranking candidates is most of the planner's work.
    std::string key = problem.key();
    auto known = choices_.find(key);
    if (known == choices_.end()) {
      known = choices_.emplace(std::move(key), rank(problem)).first;
      if (std::isfinite(known->second.cost))
        program_.layers.push_back(
            {graph_[layer.head].layer + (pool.size() > 1 ? " with its pool" : ""), problem});
    }

    Choice choice = known->second;
    choice.launch.layer = layer_;
    choice.launch.op = op::Map{layer.epilogue};
    choice.launch.pool = pool;
    choice.launch.y = address_of(y);
    choice.launch.x = address_of(layer.x);
    for (const Placement& place : layer.operands) choice.launch.operands.push_back(address_of(place));
    return choice;
  }

  Choice rank(const Problem& problem) const {
    const Candidates candidates = candidates_for(problem, program_.device, options_.family);
    // No family need take a pool in.
    if (candidates.empty() && problem.pool.size() > 1) return {.cost = INFINITY};
    if (candidates.empty())
      throw input_error("{} needs more blocks than a launch can have", to_string(problem.operation));
    const Chosen tuned = choose_ ? choose_(problem, candidates) : Chosen{};
    const Candidate* chosen = tuned.candidate ? tuned.candidate : &candidates.front();
    Launch launch{.call = chosen->build(),
                  .operation = problem.operation,
                  .candidate = chosen->name(),
                  .families = {chosen->family}};
    for (const Candidate& candidate : candidates) {
      if (std::ranges::count(launch.families, candidate.family) == 0)
        launch.families.push_back(candidate.family);
    }
    return {std::move(launch), candidates.front().cost, tuned.us};
  }

  /// The convolution with the pool that follows it, if that is cheaper than the two apart.
  std::optional<Choice> with_pool(NodeId id, const Layer& layer, const Choice& alone) {
    const NodeId pool = only_reader_[id];
    const auto* conv = graph_[layer.head].as<op::Conv>();
    if (!conv || conv->transposed || pool == no_node || done_[pool]) return std::nullopt;
    const std::optional<FusedPool> fused = as_fused(graph_[pool], graph_[id].shape);
    const auto same_at_each_pixel = [](const Placement& place) {
      return layer_strides(place.view)->pixel == 0;
    };
    if (!fused || !std::ranges::all_of(layer.operands, same_at_each_pixel)) return std::nullopt;

    Choice both = choose(layer, at(pool), *fused);
    const Choice second = choose({pool, at(id)}, at(pool));
    const auto is_preferred = [&](const Choice& choice) { return choice.launch.family() == options_.family; };
    const bool loses_preferred = !is_preferred(both) && (is_preferred(alone) || is_preferred(second));
    const bool all_timed = both.us > 0 && alone.us > 0 && second.us > 0;
    const bool is_slower = all_timed ? both.us > alone.us + second.us : both.cost > alone.cost + second.cost;
    if (std::isinf(both.cost) || loses_preferred || (!is_preferred(both) && is_slower)) return std::nullopt;
    done_[pool] = true;
    return both;
  }

  Address filter(const Node& conv, const WeightLayout& packing) {
    const Placement& w = at(conv.inputs[1]);
    if (is_packed(packing, *conv.as<op::Conv>(), w.view)) return address_of(w);
    const bool once = places_.constant[conv.inputs[1]];
    Launch launch{layer_, pack_call(packing, *conv.as<op::Conv>(), w.view), {}, address_of(w)};
    launch.op = conv.op;
    // The steps of a recurrent layer share one filter.
    Address& packed = packed_[{conv.inputs[1], launch.call.kernel.config, launch.call.args}];
    if (packed.buffer < 0) {
      launch.y = packed = {add_buffer(once ? Buffer::Kind::packed : Buffer::Kind::arena,
                                      packed_bytes(packing), program_.setup.size())};
      (once ? program_.setup : program_.launches).push_back(std::move(launch));
    }
    return packed;
  }

  void lower_layer(NodeId id) {
    const Layer layer = prepare(id);
    const Choice alone = choose(layer, at(id));
    Launch launch = with_pool(id, layer, alone).value_or(alone).launch;
    if (launch.call.packing) launch.w = filter(graph_[layer.head], *launch.call.packing);
    if (launch.call.workspace_bytes > 0)
      launch.workspace = {add_buffer(Buffer::Kind::arena, launch.call.workspace_bytes)};
    program_.counters = std::max(program_.counters, launch.call.counters);
    program_.launches.push_back(std::move(launch));
  }

  Program& program_;
  const Graph& graph_;
  const Placements& places_;
  const PlanOptions& options_;
  const Chooser& choose_;
  std::vector<NodeId> only_reader_;
  std::vector<bool> done_;  ///< The node is part of another's launch.
  std::string layer_;
  std::map<std::string, Choice> choices_;
  std::map<std::tuple<NodeId, std::string, std::vector<char>>, Address> packed_;
};

}  // namespace

void lower(Program& program, const Placements& placements, const PlanOptions& options,
           const Chooser& choose) {
  Lowering(program, placements, options, choose).run();
}

}  // namespace convolt
