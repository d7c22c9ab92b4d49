#include "host/plan/lower_layers.hpp"

#include <algorithm>
#include <cmath>

#include "host/base/error.hpp"
#include "host/cost/cost.hpp"
#include "host/families/glue.hpp"
#include "host/families/input_copy.hpp"
#include "host/plan/prologue.hpp"

namespace convolt {

LayerLowering::LayerLowering(ProgramBuilder& builder, const Placements& placements, const Choosing& choosing)
    : builder_(builder),
      graph_(builder.program.graph),
      places_(placements),
      options_(choosing.options),
      choose_(choosing.choose),
      sizes_(choosing.sizes),
      next_(graph_.size(), no_node) {
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (node.as<op::Pool>() && places_.readers[node.inputs[0]] == 1) next_[node.inputs[0]] = id;
    if (places_.head[id] != no_node) next_[graph_[places_.head[id]].inputs[0]] = no_node;
  }
}

NodeId LayerLowering::add(NodeId id, bool offers_moments) {
  Launch open = open_region(id);
  Choice best = choose(open, id, id);
  NodeId last = id;
  if (const NodeId next = next_[id]; next != no_node) {
    Launch pooled = open;
    pooled.region.operators.push_back(operator_of(next));
    Choice joined = choose(std::move(pooled), id, next);
    if (std::isfinite(joined.cost) && is_better_joined(joined, best, choose(open_region(next), next, next))) {
      best = std::move(joined);
      last = next;
    }
  }
  // Takes `joined`, if that is cheaper than a launch of its own that passes so often over a tensor.
  const auto take_if_cheaper = [&](Launch joined, const View& tensor, double passes) {
    const double apart = estimate_pass(builder_.device(), passes * tensor.typical_bytes());
    Choice choice = choose(joined, id, id);
    if (std::isinf(choice.cost) || !is_better_joined(choice, best, {{.families = {"map"}}, apart, apart}))
      return false;
    best = std::move(choice);
    open = std::move(joined);
    return true;
  };
  std::vector<Launch>& launches = builder_.program.launches;
  if (last == id && !launches.empty() && alone_reads_a_map(id)) {
    const std::optional<Launch> joined = with_prologue(open, launches.back());
    if (joined && take_if_cheaper(*joined, joined->region.x(), 2)) launches.pop_back();
  }
  if (last == id && offers_moments) {
    open.region.takes_moments = true;
    take_if_cheaper(open, at(id).view, 1);
  }
  if (best.launch.call.input_copy) copy_input(best.launch);
  if (const auto& packing = best.launch.call.packing)
    bind_weights(best.launch, best.launch.region.find(Role::weights), *packing,
                 graph_[places_.head_or_self(id)]);
  builder_.add(std::move(best.launch));
  return last;
}

std::optional<Launch> LayerLowering::in_place(NodeId id) {
  const Node& head = graph_[places_.head_or_self(id)];
  const View& x = at(head.inputs[0]).view;
  const auto suits = [&](NodeId input) {
    return layer_strides(at(input).view.broadcast_to(graph_[id].shape)).has_value();
  };
  if (!layer_layout(x) || x.type != stored_as(head.multiplied_as) ||
      (places_.head[id] != no_node && !std::ranges::all_of(graph_[id].inputs, suits)))
    return std::nullopt;
  Launch launch = open_region(id);
  builder_.bind(launch, Role::output, at(id));
  return launch;
}

bool LayerLowering::alone_reads_a_map(NodeId id) const {
  NodeId x = graph_[places_.head_or_self(id)].inputs[0];
  while (graph_[x].as<op::Reshape>() && places_.readers[x] == 1) x = graph_[x].inputs[0];
  return graph_[x].as<op::Map>() && places_.readers[x] == 1 &&
         at(x).buffer == at(graph_[places_.head_or_self(id)].inputs[0]).buffer;
}

Region::Operator LayerLowering::operator_of(NodeId id) const {
  const Node& node = graph_[id];
  if (const auto* conv = node.as<op::Conv>()) return {*conv, node.shape, node.multiplied_as};
  return {std::get<op::Pool>(node.op), node.shape, graph_[node.inputs[0]].type};
}

Placement LayerLowering::channels_last_copy(const Placement& from, Storage type) {
  Placement to =
      builder_.temporary(from.view.shape, axis_order(from.view.rank(), nhwc), type, from.view.spreads);
  builder_.copy(to, from);
  return to;
}

/// A layer and its epilogue, with no output yet. Tensors that no family could read in place are copied.
Launch LayerLowering::open_region(NodeId id) {
  const NodeId head = places_.head_or_self(id);
  const std::vector<NodeId>& inputs = graph_[head].inputs;
  Launch launch = builder_.start(operator_of(head));
  launch.layer = graph_[head].layer;
  const Storage type = stored_as(launch.region.operators[0].multiplied_as);
  const Placement& x = at(inputs[0]);
  builder_.bind(launch, Role::input,
                layer_layout(x.view) && x.view.type == type ? x : channels_last_copy(x, type));
  if (graph_[head].as<op::Conv>()) {
    const Placement& w = at(inputs[1]);
    builder_.bind(launch, Role::weights, {w.buffer, w.offset, {w.view.shape, {}, type}});
  }
  if (head == id) return launch;

  std::vector<Expression> renumbered;
  int operands = 0;
  for (const NodeId input : graph_[id].inputs) {
    renumbered.push_back(operand(input == head ? 0 : ++operands));
    if (input == head) continue;
    Placement place = at(input);
    place.view = place.view.broadcast_to(graph_[id].shape);
    builder_.bind(launch, Role::operand,
                  layer_strides(place.view) ? place : channels_last_copy(place, place.view.type));
  }
  const Expression epilogue = graph_[id].as<op::Map>()->expression.substitute(renumbered);
  if (epilogue != operand(0) || operands > 0)
    launch.region.operators.push_back({op::Map{epilogue}, graph_[id].shape});
  return launch;
}

/// Closes the region of node `id` with the place of node `last`.
LayerLowering::Choice LayerLowering::choose(Launch launch, NodeId id, NodeId last) {
  builder_.bind(launch, Role::output, at(last));
  if (!Problem::can_express(launch.region)) return {.cost = INFINITY};
  const Problem problem(launch.region);

  const Node& head = graph_[places_.head_or_self(id)];
  const bool varies = head.as<op::Conv>() && !places_.constant[head.inputs[1]];
  const View* weights = varies ? &at(head.inputs[1]).view : nullptr;

  // Networks repeat their layers, and ranking candidates is most of the planner's work.
  const auto [known, is_new] = choices_.try_emplace({problem.key(), weights ? weights->strides : Shape{}});
  if (is_new) {
    const Problem typical = problem.typical();
    known->second = rank(problem, typical, weights);
    std::string name = launch.layer;
    if (problem.pool.size() > 1) name += " with its pool";
    if (problem.layer.has_prologue()) name += " with its prologue";
    if (problem.layer.takes_moments) name += " taking moments";
    if (std::isfinite(known->second.cost))
      builder_.program.layers.push_back({std::move(name), typical.region});
  }
  Choice choice = known->second;
  choice.launch.layer = std::move(launch.layer);
  choice.launch.region = std::move(launch.region);
  choice.launch.slots = std::move(launch.slots);
  return choice;
}

/// Weights that are not constant are packed on every run, unless they lie as the kernel reads them.
void LayerLowering::count_packing(Candidates& candidates, const Problem& problem, const View& weights) const {
  const auto& conv = std::get<op::Conv>(problem.region.operators[0].op);
  for (Candidate& candidate : candidates) {
    const auto layout = candidate.build().packing;
    if (layout && !is_packed(*layout, conv, weights))
      candidate.cost += estimate_pass(builder_.device(), 2 * static_cast<double>(packed_bytes(*layout)));
  }
  sort_candidates(candidates, options_.family);
}

LayerLowering::Choice LayerLowering::rank(const Problem& problem, const Problem& typical,
                                          const View* varying_weights) const {
  const std::string key = typical.key() + (varying_weights ? to_string(varying_weights->strides) : "");
  const std::shared_ptr<const Ranking> ranking = ranking_in(sizes_, key, [&](Ranking& made) {
    made.candidates = candidates_for(made.keep(typical), builder_.device(), options_.family);
    if (varying_weights) count_packing(made.candidates, typical, *varying_weights);
  });
  const Candidates& candidates = ranking->candidates;
  const Chosen tuned = choose_ && !candidates.empty() ? choose_(typical, candidates) : Chosen{};
  auto [chosen, call] = first_that_fits(candidates, tuned.candidate, &problem, problem.sizes_vary());
  if (!chosen && problem.can_run_apart()) return {.cost = INFINITY};
  if (!chosen) throw input_error("{} needs more blocks than a launch can have", to_string(problem.operation));
  Launch launch{.call = std::move(call), .candidate = chosen->name(), .families = {chosen->family}};
  for (const Candidate& candidate : candidates) {
    if (std::ranges::count(launch.families, candidate.family) == 0)
      launch.families.push_back(candidate.family);
  }
  return {std::move(launch), candidates.front().cost, tuned.us};
}

bool LayerLowering::is_better_joined(const Choice& joined, const Choice& first, const Choice& second) const {
  const auto is_preferred = [&](const Choice& choice) { return choice.launch.family() == options_.family; };
  if (is_preferred(joined) || is_preferred(first) || is_preferred(second)) return is_preferred(joined);
  const bool all_timed = joined.us > 0 && first.us > 0 && second.us > 0;
  return all_timed ? joined.us <= first.us + second.us : joined.cost <= first.cost + second.cost;
}

/// Launches the copy that a call asks for, and points the input's slot at it.
void LayerLowering::copy_input(Launch& launch) {
  const InputCopy& copy = *launch.call.input_copy;
  const std::size_t slot = launch.region.find(Role::input);
  const Address from = launch.slots[slot];
  const Placement to =
      channels_last_copy({from.buffer, from.bytes / bytes_of(copy.from.type), copy.from}, copy.from.type);
  launch.region.operators[0] = copy.region.operators[0];
  launch.region.slots[slot] = {Role::input, to.view};
  launch.slots[slot] = {to.buffer};
}

/// Points the weights' slot at a packed copy, unless they already lie as the kernel reads them.
void LayerLowering::bind_weights(Launch& launch, std::size_t slot, const WeightLayout& layout,
                                 const Node& conv) {
  const op::PackWeights pack{*conv.as<op::Conv>(), layout};
  const Placement& w = at(conv.inputs[1]);
  if (is_packed(pack.layout, pack.conv, w.view)) {
    launch.region.slots[slot].view = w.view;
    return;
  }
  Launch packing = builder_.start({pack, w.view.shape});
  packing.call = pack_call(pack.layout, pack.conv, w.view);
  // The steps of a recurrent layer share their weights.
  const auto [known, is_new] =
      packed_.try_emplace({conv.inputs[1], packing.call.kernel.config, packing.call.args});
  Placement& packed = known->second;
  if (is_new) {
    Program& program = builder_.program;
    const bool once = places_.constant[conv.inputs[1]];
    packed.buffer = builder_.add_buffer(once ? Buffer::Kind::packed : Buffer::Kind::arena,
                                        packed_bytes(pack.layout), program.setup.size());
    packed.view = {w.view.shape, {}, pack.layout.type};
    builder_.bind(packing, Role::output, packed);
    builder_.bind(packing, Role::input, w);
    (once ? program.setup : program.launches).push_back(std::move(packing));
  }
  launch.region.slots[slot].view = packed.view;
  launch.slots[slot] = {packed.buffer};
}

}  // namespace convolt
