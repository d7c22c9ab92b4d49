// Checks that ask the same of any tuned family.
#pragma once

#include "tests/support/random_layers.hpp"

namespace convolt::test {

/// The GPU under test with one multiprocessor in `share`, and as little bandwidth. A batch that is cut by the
/// same share then gets the tiling that the whole batch would.
PlanOptions on_part_of_device(int share, PlanOptions options = {});

/// Draws an output layout, an alignment, a size of GPU and one of the family's candidates, which must be
/// exact and keep non-finite values in their place.
Result random_candidate_is_right(Dice& dice, std::string_view family, Operation operation);

/// The cheapest config whose name holds `part` is exact, and keeps non-finite values in their place.
Result named_candidate_is_right(std::string_view family, std::string_view part, const Operation& operation,
                                const PlanOptions& options = {});

/// The layers make one launch, of `options.family`, and equal the reference on small integers with a few NaN.
Result runs_fused(std::string_view layers, const Shape& input, const PlanOptions& options);

/// The same for a layer that keeps its shape, followed by the addition of its input and a ReLU.
Result runs_fused_with_residual(std::string_view layer, const Shape& input, const PlanOptions& options);

/// The simulator's counters for a launch, as ratios.
struct Traffic {
  double sectors = 0;  ///< Requested, over those of the input, the output and a `share` of the weights.
  double partial_stores = 0;  ///< Of the sectors stored.
  double conflicts = 0;       ///< Of the shared-memory wavefronts.
};

/// Runs a config on one multiprocessor in `share`, with a batch that has been cut by as much.
Result moves_at_most(const Operation& operation, const std::string& candidate, int share,
                     const Traffic& most);

}  // namespace convolt::test
