#pragma once

#include <map>

#include "host/runtime/launcher.hpp"

namespace convolt {

/// Puts programs' constants on a GPU, and shares between programs those that are the same. For one thread at
/// a time.
class WeightStore {
 public:
  using Held = std::shared_ptr<const DeviceBuffer>;

  /// The weights must outlive the store.
  WeightStore(const Weights& weights, int device) : weights_(weights), device_(device) {}

  /// By BufferId, the constants, tables and packed filters that the program's launches read. It waits for
  /// them.
  std::vector<Held> load(const Program& program, const Launcher& launcher);

  int device() const { return device_; }

 private:
  class Loading;

  const Weights& weights_;
  int device_;
  std::map<std::string, std::weak_ptr<const DeviceBuffer>> known_;
};

}  // namespace convolt
