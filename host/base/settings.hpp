#pragma once

#include <cstdlib>
#include <string>

namespace convolt {

/// The value of an environment variable. Empty if it is not set.
inline std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace convolt
