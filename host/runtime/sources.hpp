#pragma once

#include <span>

namespace convolt {

struct KernelSource {
  const char* path;  ///< As it is included.
  const char* text;
};

/// The files under cuda/, built into the library.
std::span<const KernelSource> kernel_sources();

}  // namespace convolt
