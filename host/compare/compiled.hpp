// What the compiler made of programs' kernels.
#pragma once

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

/// Both fill the cache with all that a run needs, in one parallel batch. They need no GPU.
std::vector<Compiled> compile_cases(std::span<const Case> cases, const PlanOptions& options);
std::vector<Compiled> compile_model(const Program& program, const PlanOptions& options);

}  // namespace convolt
