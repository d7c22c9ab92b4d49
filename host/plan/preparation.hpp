// For weights that lie on the GPU and may change between runs.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

struct NamedView {
  std::string name;
  View view;
};

/// Takes out of `program` all that it would compute once from `weights`: packed filters, folded batch norms,
/// biases in f32. It reads those from a block of memory instead, which is its new last input.
///
/// The result fills that block, in few launches. Its inputs are the weights, and the block is its output.
Program split_off_preparation(Program& program, std::span<const NamedView> weights);

}  // namespace convolt
