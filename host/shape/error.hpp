#pragma once

#include <fmt/core.h>

#include "convolt/types.hpp"

namespace convolt {

/// Throws InputError. The message gives the operation, the rule, the values and any fix.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws MachineError. The message says what is missing and how to get it.
template <class... Args>
[[noreturn]] void lack(fmt::format_string<Args...> format, Args&&... args) {
  throw MachineError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace convolt
