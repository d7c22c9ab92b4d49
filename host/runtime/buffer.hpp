// cuMemFree need not wait for queued work, so a DeviceBuffer knows the streams that use it, and waits for an
// event on each.
#pragma once

#include <span>

#include "host/runtime/bindings.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {

/// Replaces a buffer that has fewer bytes. The old one is freed first, so that the two need not fit together.
void grow(DeviceBuffer& buffer, std::int64_t bytes, int device);

/// Covers the work that is queued on a stream while it lives: no DeviceBuffer under the extents is freed
/// before that work ends. Other memory, and work that is captured, are the caller's to look after.
class StreamUse {
 public:
  /// The device's context must be current.
  StreamUse(std::span<const Extent> extents, Stream stream, int device);
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse();

 private:
  std::span<const Extent> extents_;
  Stream stream_;
  int device_;
  std::shared_ptr<CUevent_st> event_;  ///< Null if there is nothing to cover.
};

}  // namespace convolt
