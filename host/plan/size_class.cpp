#include "host/plan/size_class.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "host/graph/typing.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

/// Names that still match where a graph has some nodes more than its twin, such as a pad.
std::vector<std::string> node_names(const Graph& graph) {
  const std::vector<bool> constant = constant_nodes(graph);
  std::map<std::string, int> seen;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    const std::string kind = fmt::format("{} {} {} {}", node.layer, node.op.index(), node.shape.size(),
                                         constant[names.size()] ? "constant" : "");
    names.push_back(kind + std::to_string(seen[kind]++));
  }
  return names;
}

Spread spread_among(const std::vector<Shape>& twins, std::size_t axis, Offset size) {
  const Offset typical = twins[0][axis];
  Offset grain = size;
  bool varies = false;
  for (const Shape& shape : twins) {
    grain = std::gcd(grain, shape[axis]);
    varies |= shape[axis] != size;
  }
  // An axis that is too coarse to follow one step takes every size.
  if (twins.size() > 2 && twins[1][axis] == typical) grain = 1;
  // A map of one pixel has no layout, so none is typical.
  return varies ? Spread{greater(typical, axis < 2 ? 1 : 2), greater(grain, 1)} : Spread{};
}

}  // namespace

SizeClass::SizeClass(std::span<const Graph> twins, Layout input_layout, const PlanOptions& options) {
  std::vector<Graph> typed;
  for (const Graph& twin : twins) {
    Costs costs(options);
    rewrite(typed.emplace_back(assign_types(twin, options.dtype)), input_layout, costs);
    precedents_.push_back(costs.answers());
  }
  for (const Graph& twin : typed) {
    Costs costs(options, &precedents_);
    const Graph graph = rewrite(twin, input_layout, costs);
    const std::vector<std::string> names = node_names(graph);
    for (NodeId id = 0; id < graph.size(); ++id) shapes_[names[id]].push_back(graph[id].shape);
  }
}

std::vector<Spreads> SizeClass::spreads_of(const Graph& graph) const {
  const std::vector<std::string> names = node_names(graph);
  std::vector<Spreads> all(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto twins = shapes_.find(names[id]);
    if (twins == shapes_.end()) continue;
    for (const Offset size : graph[id].shape)
      all[id].push_back(spread_among(twins->second, all[id].size(), size));
  }
  return all;
}

std::shared_ptr<const Ranking> SizeClass::ranking(const std::string& key,
                                                  const std::function<void(Ranking&)>& rank) const {
  // A layer whose channels vary would have a key for each size.
  constexpr std::size_t most = 4096;
  std::unique_lock lock(mutex_);
  if (const auto known = rankings_.find(key); known != rankings_.end()) return known->second;
  lock.unlock();
  std::shared_ptr<const Ranking> made = ranking_in(nullptr, key, rank);
  lock.lock();
  if (rankings_.size() == most) rankings_.clear();
  return rankings_[key] = std::move(made);
}

const SizeClass* SizeHistory::class_of(const Graph& graph, Layout input_layout, const PlanOptions& options) {
  if (!first_) {
    first_ = graph;
    return nullptr;
  }
  Offset elements = 1;
  for (const Graph::Port& input : graph.inputs) elements += element_count(graph[input.node].shape);
  const int magnitude = std::ilogb(static_cast<double>(elements)) / 2;
  return &classes_.try_emplace(magnitude, std::array{graph, *first_}, input_layout, options).first->second;
}

std::shared_ptr<const Ranking> ranking_in(const SizeClass* sizes, const std::string& key,
                                          const std::function<void(Ranking&)>& rank) {
  if (sizes) return sizes->ranking(key, rank);
  const auto made = std::make_shared<Ranking>();
  rank(*made);
  return made;
}

std::pair<const Candidate*, Call> first_that_fits(const Candidates& candidates, const Candidate* preferred,
                                                  Subject subject, bool sizes_vary) {
  std::vector order{preferred};
  for (const Candidate& candidate : candidates) order.push_back(&candidate);
  for (const Candidate* candidate : order) {
    if (!candidate) continue;
    if (std::optional<Call> call = sizes_vary ? candidate->build_for(subject) : candidate->build())
      return {candidate, std::move(*call)};
  }
  return {};
}

}  // namespace convolt
