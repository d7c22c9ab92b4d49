// The full check of a layer's kernels, which is the same for a default and for a tuned winner.
#pragma once

#include "host/compare/bench_setup.hpp"

namespace convolt {

/// cuDNN's plans on a testbed's tensors. If it has none, the row says why.
std::vector<Algorithm> cudnn_algorithms(const PreparedCase& prepared, const Testbed& testbed,
                                        const StepGuard& guard, Row& row);

inline std::string no_plan_works(const std::string& first_plan, const std::string& its_fault) {
  return "none of cuDNN's plans works; " + first_plan + ": " + its_fault;
}

class FullCheck {
 public:
  /// The testbed and the guard must outlive it.
  FullCheck(const Testbed& testbed, const StepGuard& guard) : testbed_(testbed), guard_(guard) {}

  /// Takes this plan's output as the one to compare with, if it is right by the lenient bound. Else gives
  /// what is wrong with it.
  std::string compare_with(const Algorithm& cudnn_plan);

  /// Runs one of convolt's kernels, and holds its output to float64, and every element to cuDNN's. Adds the
  /// figures to the row, and gives what is wrong, or nothing.
  std::string operator()(const Algorithm& kernel, Row& row) const;

 private:
  const Testbed& testbed_;
  const StepGuard& guard_;
  std::optional<StoredTensor> theirs_;
  double slack_ = 1;
};

}  // namespace convolt
