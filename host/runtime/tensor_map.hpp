#pragma once

#include "host/families/call.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {

/// Allocates nothing. A context must be current.
CUtensorMap encode_map(const MapRecipe& recipe, const Pointers& pointers);

}  // namespace convolt
