// Finds the kernels of every size in a range, by planning a few sizes of each class.
#pragma once

#include "host/plan/dynamic_sizes.hpp"
#include "host/plan/program.hpp"

namespace convolt {

/// Plans a graph in a class, or for its own sizes if that is null, and does whatever is wanted with the
/// result.
using Planner = std::function<Program(const Graph&, const SizeClass*)>;

/// Has `plan` make programs that between them hold the kernels. Gives the layers for which they do not, since
/// those have a kernel for each size.
std::vector<std::string> plan_ranges(const DynamicSizes& dynamic, const std::vector<ShapeRange>& inputs,
                                     const Planner& plan);

}  // namespace convolt
