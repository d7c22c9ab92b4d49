#pragma once

#include <span>

#include "host/families/call.hpp"

namespace convolt {

struct Binary {
  std::string cubin;
  std::string log;  ///< NVRTC's version, then what it and ptxas said.

  int registers() const;
  /// Local memory that a thread needs: spilled registers, and arrays that could not be kept in registers.
  int spill_bytes() const;
};

/// Such as "13.0". Empty where there is no NVRTC.
std::string nvrtc_version();

/// The name of the kernel's entry point in its cubin.
std::string entry_name(const Kernel& kernel);

/// From the cache, else from NVRTC, on all cores. Needs no GPU. `arch` is 90 for sm_90.
std::vector<Binary> compile(std::span<const Kernel> kernels, int arch);

}  // namespace convolt
