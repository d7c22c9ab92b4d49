// NVIDIA's run-time compiler, opened when first needed.
#pragma once

#include <vector>

#include "host/runtime/compiler.hpp"
#include "host/runtime/sources.hpp"

namespace convolt {

/// All that shapes a binary, but for the compiler.
struct TranslationUnit {
  std::string text;
  std::vector<std::string> options;  ///< The first is the architecture.
  std::vector<KernelSource> headers;
};

/// Tells any two releases apart, patches included. Empty where there is no NVRTC.
std::string nvrtc_build();

/// Throws MachineError if there is no NVRTC, or with its log if the text does not compile.
Binary run_nvrtc(const TranslationUnit& unit);

}  // namespace convolt
