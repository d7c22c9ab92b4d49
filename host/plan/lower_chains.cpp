#include "host/plan/lower_chains.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "host/graph/activations.hpp"

namespace convolt {
namespace {

Offset pixel_count(const Shape& shape) { return element_count({shape.begin() + 2, shape.end()}); }

/// The mean over all pixels of a tensor of this shape, as a Map.
op::Map mean_of_pixels(const Shape& shape) {
  op::Map map{activation::mean(operand(0), static_cast<double>(pixel_count(shape))),
              std::vector<int>(shape.size() - 2)};
  std::iota(map.axes.begin(), map.axes.end(), 2);
  return map;
}

/// Sums over windows that tile the pixels, over a divisor.
op::Pool tiled_sums(const Extents& tile, Offset divisor) {
  op::Pool pool{.mode = op::Pool::Mode::average_inside, .divisor = divisor};
  for (int a = 0; a < 3; ++a) pool.window[a] = {tile[a], tile[a]};
  return pool;
}

View typical_view(View view) {
  if (view.varies() && layer_strides(view))
    resize_view(view, view.typical_shape(), with_pixels_merged(view).value().varies(2));
  return view;
}

std::string view_key(const View& view) {
  return fmt::format("{} {} {} {}", to_string(view.shape), to_string(view.strides), qualified_name(view.type),
                     view.alignment);
}

/// Kernels number the operands of later operators first.
void order_operands(Launch& launch) {
  std::vector<std::pair<Slot, Address>> slots;
  slots.reserve(launch.slots.size());
  for (std::size_t i = 0; i < launch.slots.size(); ++i)
    slots.emplace_back(launch.region.slots[i], launch.slots[i]);
  std::ranges::stable_sort(
      slots, {}, [](const auto& each) { return each.first.role == Role::operand ? -each.first.step : 1; });
  for (std::size_t i = 0; i < slots.size(); ++i) std::tie(launch.region.slots[i], launch.slots[i]) = slots[i];
}

}  // namespace

ChainLowering::ChainLowering(ProgramBuilder& builder, const Placements& placements, LayerLowering& layers,
                             const Choosing& choosing)
    : builder_(builder),
      graph_(builder.program.graph),
      places_(placements),
      layers_(layers),
      choose_(choosing.choose),
      sizes_(choosing.sizes),
      is_preferred_(std::ranges::count(chain_families, choosing.options.family) != 0),
      readers_(graph_.size()),
      result_(graph_.size()),
      taken_(graph_.size()) {
  // Whoever asks for a family of single layers would not see it run.
  if (!is_preferred_ && !choosing.options.family.empty()) return;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    for (const NodeId input : graph_[id].inputs) readers_[input].push_back(id);
    result_[id] = result_[places_.head_or_self(id)] = id;
  }
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const auto* conv = graph_[id].as<op::Conv>();
    if (conv && conv->groups > 1 && conv->groups == graph_[id].shape[1]) join_around(result_[id]);
  }
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (const std::optional<Squeeze> squeeze = squeeze_of(id)) {
      std::optional<Chain> chain = excitation(*squeeze, id, true);
      std::optional<Chain> after_mean = excitation(*squeeze, squeeze->mean, false);
      if (!chain || (!is_preferred_ && after_mean && after_mean->gain > chain->gain))
        chain = std::move(after_mean);
      if (pays(chain)) take(std::move(*chain));
    }
    join_gate(id);
  }
}

bool ChainLowering::add(NodeId id) {
  const auto found = chains_.find(id);
  if (found == chains_.end()) return taken_[id];
  Chain& chain = found->second;
  Launch& launch = chain.launch;
  order_operands(launch);
  std::size_t slot = 0;
  auto layout = launch.call.chain_packings.begin();
  for (const NodeId node : chain.nodes) {
    const Node& head = graph_[places_.head_or_self(node)];
    if (!head.as<op::Conv>()) continue;
    while (launch.region.slots[slot].role != Role::weights) ++slot;
    layers_.bind_weights(launch, slot++, *layout++, head);
  }
  launch.layer = graph_[places_.head_or_self(chain.nodes.front())].layer;
  launch.region.is_chain = true;
  builder_.add(std::move(launch));
  return true;
}

/// Null unless the node is the result of a convolution that no chain has, with constant weights and its
/// tensors in place.
const ChainLowering::Layer* ChainLowering::layer_at(NodeId id) {
  const Node& head = graph_[places_.head_or_self(id)];
  if (taken_[id] || places_.constant[id] || !head.as<op::Conv>() || !places_.constant[head.inputs[1]] ||
      element_bytes(head.multiplied_as) != 2 || element_count(head.shape) == 0 ||
      element_count(graph_[head.inputs[0]].shape) == 0)
    return nullptr;
  const auto [known, is_new] = known_.try_emplace(id);
  if (is_new) {
    if (std::optional<Launch> launch = layers_.in_place(id))
      known->second.emplace(Layer{id, *launch, Problem(launch->region)});
  }
  return known->second ? &*known->second : nullptr;
}

/// The layer that alone reads a node, as its input. Views of one pixel may lie between them.
const ChainLowering::Layer* ChainLowering::layer_after(NodeId id) {
  if (places_.readers[id] != 1 || readers_[id].size() != 1) return nullptr;
  const NodeId reader = readers_[id][0];
  if (graph_[reader].as<op::Conv>()) return layer_at(result_[reader]);
  if (!rearranges(graph_[reader])) return nullptr;
  const std::optional<Placement> same = at(id).reshaped(graph_[reader].shape);
  return same && same->coincides(at(reader)) ? layer_after(reader) : nullptr;
}

std::optional<ChainLowering::Squeeze> ChainLowering::squeeze_of(NodeId id) {
  const Shape& shape = graph_[id].shape;
  if (shape.size() < 3 || places_.readers[id] < 2 || places_.constant[id]) return std::nullopt;
  for (const NodeId reader : readers_[id]) {
    const Node& node = graph_[reader];
    const std::optional<op::Map> map = node.as<op::Map>() ? *node.as<op::Map>() : as_reduction(node, shape);
    if (!map || map->axes.empty() || taken_[reader]) continue;
    const op::Map mean = mean_of_pixels(shape);
    if (map->expression != mean.expression || map->axes != mean.axes) continue;
    const Layer* first = layer_after(reader);
    const Layer* second = first ? layer_after(first->id) : nullptr;
    const auto is_on_samples = [&](const Layer* layer) {
      return layer && layer->problem.args.batch == shape[0] && layer->problem.input_pixels() == 1 &&
             !layer->problem.pixels_vary();
    };
    if (is_on_samples(first) && is_on_samples(second)) return Squeeze{reader, first, second};
  }
  return std::nullopt;
}

double ChainLowering::mean_cost(NodeId mean) {
  return estimate_pass(builder_.device(), at(input_of(mean)).view.typical_bytes());
}

/// Weighs each way of joining a depthwise layer with its neighbours.
void ChainLowering::join_around(NodeId id) {
  const Layer* depthwise = layer_at(id);
  if (!depthwise) return;
  const NodeId x = input_of(id);
  const Layer* before = places_.readers[x] == 1 ? layer_at(x) : nullptr;
  const Layer* after = layer_after(id);
  if (after && input_of(after->id) != id) after = nullptr;
  std::optional<Squeeze> squeeze = squeeze_of(id);
  const std::optional<Chain> excite = squeeze ? excitation(*squeeze, squeeze->mean, false) : std::nullopt;
  if (!excite) squeeze.reset();

  std::optional<Chain> best;
  bool sums = false;
  // The longest come first, and are taken at once if chains were asked for.
  for (const auto& [expands, goes_on] : {std::pair{true, true}, {false, true}, {true, false}}) {
    if ((expands && !before) || (goes_on && !after && !squeeze) || (best && is_preferred_)) continue;
    std::optional<Chain> chain =
        block(expands ? before : nullptr, *depthwise, goes_on ? after : nullptr, goes_on && squeeze);
    if (chain && goes_on && squeeze) chain->gain += mean_cost(squeeze->mean) + lesser(excite->gain, 0.0);
    if (!pays(chain) || (best && best->gain >= chain->gain)) continue;
    best = std::move(chain);
    sums = goes_on && squeeze;
  }
  if (best) take(sums ? with_sums(std::move(*best), *squeeze) : std::move(*best));
}

std::optional<ChainLowering::Chain> ChainLowering::block(const Layer* expansion, const Layer& depthwise,
                                                         const Layer* projection, bool sums) {
  const auto problem = [](const Layer* layer) { return layer ? &layer->problem : nullptr; };
  const Block block{problem(expansion), &depthwise.problem, problem(projection), nullptr, sums};
  std::vector layers{expansion, &depthwise, projection};
  std::erase(layers, nullptr);
  std::string key = sums ? "sums" : "";
  for (const Layer* layer : layers) key += layer->typical.key();
  std::optional<Chain> chain = choose("block", key, layers.back()->typical, &block, [&](Ranking& made) {
    const auto typical = [&](const Layer* layer) { return layer ? &made.keep(layer->typical) : nullptr; };
    made.candidates = block_candidates(
        made.keep(Block{typical(expansion), typical(&depthwise), typical(projection), nullptr, sums}),
        builder_.device());
  });
  if (!chain) return chain;
  for (const Layer* layer : layers) append(*chain, *layer, layer == layers.front(), layer == layers.back());
  return chain;
}

/// Gives a block its second output, and takes the excitation that reads it.
ChainLowering::Chain ChainLowering::with_sums(Chain chain, const Squeeze& squeeze) {
  Launch& launch = chain.launch;
  const Extents& tile = launch.call.summed_tile;
  Shape shape = launch.region.y().shape;
  const Offset pixels = pixel_count(shape);
  Spreads spreads = launch.region.y().spreads;
  if (!spreads.empty()) spreads[1] = {};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    const Offset side = tile[axis + 3 - shape.size()];
    shape[axis] = ceil_div(shape[axis], side);
    if (!spreads.empty()) spreads[axis] = {ceil_div(spreads[axis].typical, side), 1};
  }
  const Placement sums =
      builder_.temporary(shape, axis_order(static_cast<int>(shape.size()), nhwc), Storage::f32, spreads);
  std::optional<Chain> reader =
      excitation(squeeze, sums, {tiled_sums(spatial_extents(shape), 1), graph_[squeeze.mean].shape}, 1);
  reader.value().nodes.insert(reader->nodes.begin(), squeeze.mean);
  take(std::move(*reader));
  builder_.bind(launch, Role::output, sums);
  launch.region.slots.back().step = static_cast<int>(launch.region.operators.size());
  launch.region.operators.push_back({tiled_sums(tile, pixels), shape});
  return chain;
}

/// On node `source`, which is the mean or else what that is taken of.
std::optional<ChainLowering::Chain> ChainLowering::excitation(const Squeeze& squeeze, NodeId source,
                                                              bool takes_mean) {
  const Shape& shape = graph_[source].shape;
  std::optional<Chain> chain =
      excitation(squeeze, at(source),
                 {tiled_sums(spatial_extents(shape), pixel_count(shape)), graph_[squeeze.mean].shape},
                 1 / static_cast<double>(pixel_count(shape)));
  if (chain && takes_mean) {
    chain->nodes.insert(chain->nodes.begin(), squeeze.mean);
    chain->gain += mean_cost(squeeze.mean);
  }
  return chain;
}

std::optional<ChainLowering::Chain> ChainLowering::excitation(const Squeeze& squeeze, const Placement& x,
                                                              Region::Operator mean, double scale) {
  const Excitation excitation{x.view, scale, squeeze.first->problem, squeeze.second->problem};
  const View typical = typical_view(x.view);
  const Problem& first = squeeze.first->typical;
  const Problem& second = squeeze.second->typical;
  const std::string key = view_key(typical) + first.key() + second.key();
  std::optional<Chain> chain = choose("excite", key, second, &excitation, [&](Ranking& made) {
    made.candidates = excite_candidates(
        made.keep(Excitation{typical, scale, made.keep(first), made.keep(second)}), builder_.device());
  });
  if (!chain) return chain;
  chain->launch.region.operators.push_back(std::move(mean));
  builder_.bind(chain->launch, Role::input, x);
  append(*chain, *squeeze.first, false, false);
  append(*chain, *squeeze.second, false, true);
  return chain;
}

/// A product with a factor for each sample and channel goes into the pointwise layer that reads it.
void ChainLowering::join_gate(NodeId id) {
  const Node& node = graph_[id];
  const auto* map = as_elementwise(node);
  if (!map || node.inputs.size() != 2 || node.shape.size() < 3 || places_.head[id] != no_node ||
      (map->expression != operand(0) * operand(1) && map->expression != operand(1) * operand(0)))
    return;
  const bool gate_is_first = graph_[node.inputs[0]].shape != node.shape;
  const Placement& x = at(node.inputs[gate_is_first ? 1 : 0]);
  const Placement& gate = at(node.inputs[gate_is_first ? 0 : 1]);
  Shape of_gate(node.shape.size(), 1);
  std::copy_n(node.shape.begin(), 2, of_gate.begin());
  const Layer* reader = layer_after(id);
  if (!reader || input_of(reader->id) != id || x.view.shape != node.shape || gate.view.shape != of_gate ||
      x.view.type != at(id).view.type || !layer_layout(x.view))
    return;

  Region region = reader->launch.region;
  region.slots[region.find(Role::input)].view = x.view;
  const Problem problem(std::move(region));
  const Problem typical = problem.typical();
  const Block block{.projection = &problem, .gate = &gate.view};
  const View typical_gate = typical_view(gate.view);
  std::optional<Chain> chain =
      choose("block", view_key(typical_gate) + typical.key(), typical, &block, [&](Ranking& made) {
        made.candidates = block_candidates(
            made.keep(Block{.projection = &made.keep(typical), .gate = &made.keep(typical_gate)}),
            builder_.device());
      });
  if (!chain) return;
  chain->nodes = {id};
  chain->gain += estimate_pass(builder_.device(), 2 * x.view.typical_bytes());
  chain->launch.region.operators.push_back({op::Map{operand(0) * operand(1)}, node.shape});
  builder_.bind(chain->launch, Role::input, x);
  builder_.bind(chain->launch, Role::operand, gate);
  append(*chain, *reader, false, true);
  if (pays(chain)) take(std::move(*chain));
}

/// A chain with its call, and so far only its own cost.
std::optional<ChainLowering::Chain> ChainLowering::choose(std::string_view family, const std::string& key,
                                                          const Problem& last, Subject subject,
                                                          const std::function<void(Ranking&)>& propose) {
  if (skipped_.contains(family)) return std::nullopt;
  std::shared_ptr<const Ranking>& ranking = rankings_[key];
  if (!ranking) {
    ranking = ranking_in(sizes_, std::string(family) + key, [&](Ranking& made) {
      propose(made);
      for (Candidate& candidate : made.candidates) candidate.family = family;
      sort_candidates(made.candidates, {});
    });
  }
  const Candidates& candidates = ranking->candidates;
  if (candidates.empty()) return std::nullopt;
  const Candidate* named = choose_ ? choose_(last, candidates).candidate : nullptr;
  auto [chosen, call] = first_that_fits(candidates, named, subject, true);
  if (!chosen) return std::nullopt;
  return Chain{.launch = {.call = std::move(call), .candidate = chosen->name(), .families = {family}},
               .gain = -candidates.front().cost};
}

void ChainLowering::append(Chain& chain, const Layer& layer, bool reads_input, bool writes_output) {
  Region& region = chain.launch.region;
  const Region& own = layer.launch.region;
  const int first = static_cast<int>(region.operators.size());
  region.operators.insert(region.operators.end(), own.operators.begin(), own.operators.end());
  for (std::size_t i = 0; i < own.slots.size(); ++i) {
    Slot slot = own.slots[i];
    if ((slot.role == Role::input && !reads_input) || (slot.role == Role::output && !writes_output)) continue;
    const bool is_of_epilogue = slot.role == Role::operand || slot.role == Role::output;
    slot.step = is_of_epilogue ? static_cast<int>(region.operators.size()) - 1 : first;
    region.slots.push_back(std::move(slot));
    chain.launch.slots.push_back(layer.launch.slots[i]);
  }
  chain.nodes.push_back(layer.id);
  chain.gain += layers_.cost(layer.id);
}

void ChainLowering::take(Chain chain) {
  for (const NodeId id : chain.nodes) taken_[id] = true;
  const NodeId last = chain.nodes.back();
  chains_.emplace(last, std::move(chain));
}

}  // namespace convolt
