#pragma once

#include "convolt/plan.hpp"
#include "host/plan/program.hpp"

namespace convolt {

struct Plan::State {
  Summary summary;
  Graph graph;  ///< As it was traced, before rewrites.
  PlanOptions options;
  Program program;
  std::optional<Network> network;  ///< None if the plan was made from a graph.
};

Plan make_plan(Summary summary, Graph graph, PlanOptions options, const Chooser& choose = {},
               std::optional<Network> network = {}, const SizeClass* sizes = nullptr);

/// All that can be told of a network: `summarize`, and its plan's memory where no letter is left.
Summary summarize_with_arena(const Network& network, const std::vector<Sizes>& inputs,
                             const PlanOptions& options);

}  // namespace convolt
