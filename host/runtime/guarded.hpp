// Runs under suspicion, for checks, the tuner and tests: whatever a kernel should not read or has not yet
// written is NaN, and a write outside its tensor is found.
#pragma once

#include "convolt/engine.hpp"

namespace convolt {

/// A tensor between two bands, all NaN to begin with.
class GuardedTensor : public TensorRef {
 public:
  /// Its address is a multiple of `alignment`, and no multiple of twice that.
  explicit GuardedTensor(const TensorSpec& spec, int on_device = 0, int alignment = 256);

  bool bands_are_intact() const;
};

/// Like Engine::run. Throws Error if anything outside the outputs and the arena's bounds is written.
std::vector<HostTensor> run_guarded(const Engine& engine, std::span<const HostTensor> inputs);

}  // namespace convolt
