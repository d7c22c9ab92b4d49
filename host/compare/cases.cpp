#include "host/compare/cases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

namespace convolt {
namespace {

const char* kind_of(const Operation& operation) {
  return operation.pool() ? "pool" : operation.x.size() == 2 ? "linear" : "conv";
}

}  // namespace

std::string Case::mode() const {
  const std::string mode = to_string(Mode{operation.dtype, operation.x_layout});
  return operation.y_layout == operation.x_layout ? mode
                                                  : fmt::format("{}-{}", mode, to_string(operation.y_layout));
}

bool Selection::matches(const std::string& kind, const std::string& name) const {
  const std::string path = kind + "/" + name;
  return filters.empty() ||
         std::ranges::any_of(filters, [&](const std::string& part) { return path.find(part) != path.npos; });
}

std::vector<Case> cases_of(const SuiteLayer& layer, const Selection& selection) {
  std::vector<Case> cases;
  if (!selection.matches(layer.kind, layer.name)) return cases;
  for (const std::int64_t batch : selection.batches) {
    for (const Mode mode : selection.modes) {
      Operation operation = layer.operation(batch == Selection::listed ? layer.x[0] : batch, mode);
      const bool listed = operation.x[0] == layer.x[0];
      if (std::ranges::count(cases, operation, &Case::operation) == 0)
        cases.push_back({layer.kind, layer.name, std::move(operation), listed});
    }
  }
  return cases;
}

std::vector<Case> cases_of(std::span<const SuiteLayer> suite, const Selection& selection) {
  std::map<std::pair<std::string, std::string>, int> seen;
  std::multimap<std::pair<std::ptrdiff_t, int>, Case> ordered;
  for (const SuiteLayer& layer : suite) {
    for (Case& each : cases_of(layer, selection)) {
      const auto mode =
          std::ranges::find(selection.modes, Mode{each.operation.dtype, each.operation.x_layout});
      const std::pair place(mode - selection.modes.begin(), seen[{each.kind, each.mode()}]++);
      ordered.emplace(place, std::move(each));
    }
  }
  std::vector<Case> cases;
  cases.reserve(ordered.size());
  for (auto& [place, each] : ordered) cases.push_back(std::move(each));
  return cases;
}

std::vector<Case> cases_of(const Program& program, DType dtype) {
  std::vector<Case> cases;
  std::set<std::string> seen;
  const auto add = [&](const std::string& layer, const Operation& operation) {
    if (element_count(operation.y) > 0 && seen.insert(to_string(operation)).second)
      cases.push_back({kind_of(operation), layer, operation});
  };
  std::set<std::string> launched;
  for (const Launch& launch : program.launches) {
    if (!launch.region.is_layer()) continue;
    add(launch.layer, launch.region.operation());
    launched.insert(kind_of(launch.region.operation()) + launch.layer);
  }
  // What runs inside another layer's launch.
  const std::vector<bool> constant = constant_nodes(program.graph);
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    const Node& node = program.graph[id];
    if (!is_window_op(node) || constant[id]) continue;
    const Operation operation = operation_of(program.graph, id).in(dtype, nhwc);
    if (!launched.contains(kind_of(operation) + node.layer)) add(node.layer, operation);
  }
  return cases;
}

std::vector<Case> fused_cases_of(const Program& program) {
  std::vector<Case> cases;
  cases.reserve(program.layers.size());
  for (const auto& [name, region] : program.layers) {
    cases.push_back({.kind = kind_of(region.operation()),
                     .name = name,
                     .operation = region.operation(),
                     .launch = region});
  }
  return cases;
}

std::int64_t batch_of(const Program& program) {
  return program.inputs.empty() || program.inputs[0].shape.empty() ? 1 : program.inputs[0].shape[0];
}

std::string mode_of(const Program& program, const PlanOptions& options) {
  return to_string(Mode{options.dtype, options.layout.value_or(program.graph.axis_order)});
}

}  // namespace convolt
