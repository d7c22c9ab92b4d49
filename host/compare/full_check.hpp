// The full check of a layer's kernels, which is the same for a default and for a tuned winner.
#pragma once

#include "host/compare/rig.hpp"

namespace convolt {

/// cuDNN's plans on a trial's tensors. If it has none, the row says why.
std::vector<Entrant> cudnn_entrants(const PreparedCase& prepared, const Trial& trial, const Marshal& marshal,
                                    Row& row);

inline std::string no_plan_works(const std::string& first_plan, const std::string& its_fault) {
  return "none of cuDNN's plans works; " + first_plan + ": " + its_fault;
}

class FullCheck {
 public:
  /// The trial and the marshal must outlive it.
  FullCheck(const Trial& trial, const Marshal& marshal) : trial_(trial), marshal_(marshal) {}

  /// Takes this plan's output as the one to compare with, if it is right by the lenient bound. Else gives
  /// what is wrong with it.
  std::string compare_with(const Entrant& cudnn_plan);

  /// Runs one of convolt's kernels, and holds its output to float64, and every element to cuDNN's. Adds the
  /// figures to the row, and gives what is wrong, or nothing.
  std::string operator()(const Entrant& kernel, Row& row) const;

 private:
  const Trial& trial_;
  const Marshal& marshal_;
  std::optional<StoredTensor> theirs_;
  double slack_ = 1;
};

}  // namespace convolt
