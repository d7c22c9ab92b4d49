#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "convolt/types.hpp"

namespace convolt::test {

/// Whether `action` throws a `Kind` whose message has each of `parts`.
template <class Kind = InputError, class Action>
testing::AssertionResult throws(Action&& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Kind& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << part << "' is not in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace convolt::test
