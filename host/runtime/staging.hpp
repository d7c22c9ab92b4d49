#pragma once

#include "host/runtime/driver.hpp"

namespace convolt {

/// The stream and memory for a run on host tensors. It serves any engine of its GPU, and grows to fit.
struct Staging {
  /// For an input or output.
  struct Slot {
    DeviceBuffer on_device;
    std::shared_ptr<void> pinned;
  };

  std::shared_ptr<CUstream_st> stream;
  DeviceBuffer arena;
  std::vector<Slot> slots;
};

}  // namespace convolt
