// Launches with their kernels loaded on one GPU.
#pragma once

#include "host/plan/program.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {

/// Where a program's memory is.
struct Memory {
  std::vector<char*> buffers;  ///< By BufferId.
  unsigned* counters = nullptr;

  void place_arena(const Program& program, char* arena);
};

/// Compiles and loads, in one parallel batch, those of the kernels that the device does not have yet. They
/// stay loaded for the life of the process, since a caller's captured graph may name them.
std::vector<CUfunction> load_kernels(std::span<const Kernel> kernels, int device);

/// Those of a program's set-up launches, then those of its launches.
std::vector<Kernel> kernels_of(const Program& program);

/// A launch's parameters, in the driver's forms.
class LaunchParameters {
 public:
  LaunchParameters(const Launch& launch, CUfunction function, const Memory& memory);
  LaunchParameters(const LaunchParameters&) = delete;
  LaunchParameters& operator=(const LaunchParameters&) = delete;

  /// With `early`, the kernel may start before the one ahead of it ends, and waits for that by itself.
  void launch(Stream stream, bool early);
  CUDA_KERNEL_NODE_PARAMS node();

 private:
  const std::string& layer_;
  const Call& call_;
  CUfunction function_;
  Pointers pointers_;
  std::vector<char> jobs_;
  void* parameters_[2];
  /// A copy of the arguments, made only if there are tensor maps to write into them.
  std::array<CUtensorMap, max_mapped_args_bytes / sizeof(CUtensorMap)> mapped_args_;
};

/// A program's kernels on a device. Its methods need that device's context to be current.
class Launcher {
 public:
  /// The program must outlive it.
  Launcher(const Program& program, int device);

  LaunchParameters setup(std::size_t index, const Memory& memory) const;
  LaunchParameters parameters(std::size_t index, const Memory& memory) const;

  void enqueue(std::size_t index, const Memory& memory, Stream stream) const;
  /// Every launch, in order.
  void enqueue(const Memory& memory, Stream stream) const;

 private:
  const Program* program_;
  bool overlaps_;  ///< By programmatic dependent launch.
  std::vector<CUfunction> functions_;
};

}  // namespace convolt
