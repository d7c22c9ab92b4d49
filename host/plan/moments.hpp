// The table of cuda/core/moments.hpp, as a norm reads it.
#pragma once

#include "host/plan/placement.hpp"

namespace convolt {

struct Moments {
  Placement of;  ///< A layer's output.
  BufferId buffer = 0;
  Offset bytes = 0;

  struct Seen {
    std::vector<int> pixel_axes;  ///< In order. There is at least one.
    Placement table;              ///< [moment, chunk, the view's axes], with size 1 on those of the pixels.
  };

  /// Nothing, unless `x` shows the whole of a channels-last output, and keeps samples, channels and pixels
  /// on axes of their own.
  std::optional<Seen> seen_through(const Placement& x) const;
};

}  // namespace convolt
