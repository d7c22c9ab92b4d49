#pragma once

#include "host/runtime/driver.hpp"

namespace convolt {

/// Page-locked host memory. The device's context must be current.
inline std::shared_ptr<char> make_pinned(std::int64_t bytes, int device) {
  void* memory = nullptr;
  CONVOLT_CUDA(cuMemAllocHost, &memory, bytes);
  return owned(static_cast<char*>(memory), device, [](char* old) { CONVOLT_CUDA(cuMemFreeHost, old); });
}

}  // namespace convolt
