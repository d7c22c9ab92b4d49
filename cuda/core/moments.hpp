// A layer's epilogue can take the statistics of the norm that follows it. Its launch then leaves a table of
// floats in its workspace:
//
//   [sample][channel][sum, squared deviations, count][chunk]
//
// A chunk is some of a sample's pixels, and its deviations are from its own mean. All are of the outputs as
// they are stored, after rounding.
#pragma once

namespace convolt {

constexpr int moment_count = 3;

/// Counts start from this, so that the mean of a chunk with no pixels is zero and not NaN.
constexpr float count_of_nothing = 0x1p-100F;

}  // namespace convolt
