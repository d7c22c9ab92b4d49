// Counts as people read them. A formula is left as it is.
#pragma once

#include "convolt/size.hpp"

namespace convolt {

/// "18,816"
std::string with_commas(const Size& count);

/// "10.87 M"
std::string in_thousands(const Size& count);

/// "84.5 KiB"
std::string in_bytes(const Size& bytes);

}  // namespace convolt
