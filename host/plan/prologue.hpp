// An element-wise launch that a convolution can take in: it then reads that launch's input, and applies the
// expression as it loads.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// `layer` with `map` as its prologue. Nothing, unless `map` writes just what `layer` reads, from one tensor
/// of that type and from operands that are the same for all pixels.
std::optional<Launch> with_prologue(Launch layer, const Launch& map);

}  // namespace convolt
