#pragma once

#include "convolt/plan.hpp"
#include "host/plan/program.hpp"

namespace convolt {

struct Plan::State {
  Summary summary;
  Graph graph;  ///< As it was traced, before rewrites.
  PlanOptions options;
  Program program;
};

Plan make_plan(Summary summary, Graph graph, PlanOptions options, const Chooser& choose = {});

}  // namespace convolt
