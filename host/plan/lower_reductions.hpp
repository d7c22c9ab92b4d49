// Spreads reductions with long rows over the whole GPU.
#pragma once

#include "host/plan/builder.hpp"
#include "host/plan/moments.hpp"

namespace convolt {

/// Adds the launches of a Map whose rows are too long for a block. For any other it adds nothing, and is
/// false.
///
///   1. Statistics of each chunk of a row, such as its sum and its squared deviations from its own mean.
///   2. Statistics that join those, in a fixed order, into what the rest needs of the whole row, such as
///      a mean, a scale and a shift.
///   3. The rest, which is element-wise.
///
/// So a norm or a softmax reads its tensor twice and writes it once. A plain reduction ends with step 2.
/// With `moments` that it can use, it has no step 1.
bool add_in_chunks(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                   const std::vector<Placement>& operands, const Moments* moments = nullptr);

/// Whether the moments of `x`, which a layer writes, would spare a Map its step 1.
bool can_use_moments(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                     const std::vector<Placement>& operands, const Placement& x);

/// In chunks or in one launch.
void add_any_map(ProgramBuilder& builder, const op::Map& map, const Placement& y,
                 const std::vector<Placement>& operands, const Moments* moments = nullptr);

}  // namespace convolt
