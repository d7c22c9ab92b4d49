// The text of the files under cuda/, from which kernels are compiled.
#pragma once

#include <span>
#include <string>

namespace convolt {

struct KernelSource {
  const char* path;  ///< As it is included.
  const char* text;
};

/// Those that are built into the library.
std::span<const KernelSource> embedded_sources();

struct KernelSources {
  std::span<const KernelSource> files;
  std::string digest;  ///< Of all of them.
};

/// The embedded files, or those of the checkout that CONVOLT_KERNEL_DIR names. A folder is read once, and is
/// refused if it changes a header that the host was compiled with.
const KernelSources& kernel_sources();

}  // namespace convolt
