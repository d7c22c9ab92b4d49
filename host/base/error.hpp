#pragma once

#include <fmt/core.h>

#include "convolt/types.hpp"

namespace convolt {

/// The message gives the operation, the rule, the values and any fix.
template <class... Args>
[[nodiscard]] InputError input_error(fmt::format_string<Args...> format, Args&&... args) {
  return InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// The message says what is missing and how to get it.
template <class... Args>
[[nodiscard]] MachineError machine_error(fmt::format_string<Args...> format, Args&&... args) {
  return MachineError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace convolt
