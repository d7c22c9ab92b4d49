#pragma once

#include <cstdlib>
#include <string>

#include "host/base/error.hpp"

namespace convolt {

/// The value of an environment variable. Empty if it is not set.
inline std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

/// Of a variable that is 1 unless it is set to 0.
inline bool is_switched_on(const char* name) {
  const std::string value = setting(name);
  if (!value.empty() && value != "0" && value != "1")
    throw input_error("{} must be 0 or 1, not '{}'", name, value);
  return value != "0";
}

}  // namespace convolt
