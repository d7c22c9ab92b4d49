#pragma once

#include <string_view>

#include "convolt/types.hpp"

namespace convolt {

/// Every tensor in the bytes of a safetensors file, as floats.
Weights parse_safetensors(std::string_view bytes);

}  // namespace convolt
