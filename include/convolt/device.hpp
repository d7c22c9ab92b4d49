#pragma once

#include <memory>

#include "convolt/types.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's own name.

namespace convolt {

/// A `cudaStream_t` or `CUstream`. Null is the default stream.
using Stream = CUstream_st*;

/// What the choice of a kernel depends on. A plain value, so that planning needs no GPU.
struct DeviceFacts {
  std::string name;
  int arch = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int shared_bytes_per_multiprocessor = 0;
  int shared_bytes_per_block = 0;
  std::int64_t l2_bytes = 0;
  double clocks_per_us = 0;
  double memory_bytes_per_us = 0;

  bool operator==(const DeviceFacts&) const = default;
};

/// The facts of a well-known card of an architecture such as "sm_90". Needs no GPU.
CONVOLT_API DeviceFacts typical_device(std::string_view arch);

/// Zero where there is no usable driver; `device_facts` then says why.
CONVOLT_API int device_count();
CONVOLT_API DeviceFacts device_facts(int device = 0);

/// Waits for the work on a stream, and throws MachineError if some of it failed.
CONVOLT_API void synchronize(Stream stream = nullptr, int device = 0);

/// GPU memory, aligned to 256 bytes. Copies share it. The last one waits for the work that convolt has queued
/// on it, and frees it.
class CONVOLT_API DeviceBuffer {
 public:
  DeviceBuffer() = default;
  explicit DeviceBuffer(std::int64_t bytes, int device = 0);

  char* data() const { return data_.get(); }
  std::int64_t size() const { return size_; }
  int device() const { return device_; }

 private:
  std::shared_ptr<char> data_;
  std::int64_t size_ = 0;
  int device_ = 0;
};

}  // namespace convolt
