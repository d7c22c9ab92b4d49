// Results as people and as programs read them.
#pragma once

#include "host/compare/compiled.hpp"

namespace convolt {

std::string to_json(std::span<const Compiled> launches);
std::string to_table(std::span<const Compiled> launches);

}  // namespace convolt
