// Results as people and as programs read them.
#pragma once

#include "host/compare/compiled.hpp"
#include "host/compare/results.hpp"

namespace convolt {

std::string to_json(std::span<const Compiled> launches);
std::string to_table(std::span<const Compiled> launches);

/// A line for each case, then the means, every loss to cuDNN and every failure.
std::string to_table(const Results& results);
/// For showing progress.
std::string to_line(const Row& row);

}  // namespace convolt
