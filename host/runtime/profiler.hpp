// Names launches for Nsight Systems and Nsight Compute, through NVTX.
#pragma once

#include <string>

struct nvtxDomainRegistration_st;  // NOLINT(readability-identifier-naming): NVTX's own name.

namespace convolt {

/// Whether a tool that takes NVTX ranges is attached, unless CONVOLT_NVTX is 0. It is decided once.
bool is_profiled();

/// A range in the domain "convolt", for as long as it lives. It does nothing with no profiler.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();

 private:
  nvtxDomainRegistration_st* domain_;
};

}  // namespace convolt
