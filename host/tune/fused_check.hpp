// Holds a fused launch's result against the reference, on a sample of its outputs.
#pragma once

#include "host/families/region.hpp"
#include "host/reference/verifier.hpp"
#include "host/tune/seeded_view.hpp"

namespace convolt {

/// Checks an output, given its values by their index in row-major order.
using OutputCheck = std::function<Verifier::Verdict(const std::function<float(std::int64_t)>&)>;

/// The data's sums must be exact in any order, since an epilogue may magnify an error without bound. `budget`
/// is as for Verifier.
OutputCheck fused_check(const Region& region, HostTensor x, const HostTensor& w,
                        std::span<const SeededView> operands, double budget);

}  // namespace convolt
