// A channels-first input that is read many times, or with a stride, can be worth a pass that transposes it.
#pragma once

#include "host/families/family.hpp"

namespace convolt {

/// A launch before a kernel's own, which copies its input to channels-last.
struct InputCopy {
  View from;      ///< The pixels that a stride with no window uses. It starts where the input does.
  Region region;  ///< What is then left for the kernel. Its input is the copy.

  /// The Map that makes it.
  Region copy() const;
};

/// The cheapest few that `propose` has for such a copy. None if the input is channels-last already.
Candidates after_input_copy(const Request& request, Candidates (*propose)(const Request&));

}  // namespace convolt
