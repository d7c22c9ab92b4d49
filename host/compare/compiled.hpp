// What the compiler made of programs' kernels.
#pragma once

#include "convolt/plan.hpp"
#include "host/compare/cases.hpp"

namespace convolt {

/// A launch.
struct Compiled {
  std::string name;
  std::int64_t batch = 0;
  std::string mode;
  std::string family;
  std::string candidate;
  std::vector<std::string_view> families;
  int registers = 0;
  int spill_bytes = 0;
};

/// These fill the cache with all that a run needs, in one parallel batch. They need no GPU.
std::vector<Compiled> compile_cases(std::span<const Case> cases, const PlanOptions& options);
/// Also compiles for the class of the plan's sizes, which has no rows.
std::vector<Compiled> compile_model(const Plan& plan, const PlanOptions& options);
/// It has a row for each distinct kernel. `unshared` gets the layers that have a kernel for each size.
std::vector<Compiled> compile_ranges(const Network& network, const std::vector<ShapeRange>& inputs,
                                     const PlanOptions& options, std::vector<std::string>& unshared);

}  // namespace convolt
