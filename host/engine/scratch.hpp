#pragma once

#include "convolt/functions.hpp"

namespace convolt {

/// The scratch memory of one call, for work that is queued on its stream while this lives. It is the caller's
/// if there is an allocator, else from a memory pool, else a buffer that is kept for the stream.
class Scratch {
 public:
  Scratch(std::int64_t bytes, const ScratchAllocator& allocate, int device, Stream stream);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  char* data() const { return data_; }

 private:
  int device_;
  Stream stream_;
  char* data_ = nullptr;
  bool is_pooled_ = false;
  DeviceBuffer buffer_;
};

}  // namespace convolt
