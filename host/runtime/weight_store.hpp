#pragma once

#include <map>

#include "host/runtime/launcher.hpp"

namespace convolt {

/// Puts programs' constants on a GPU, and shares between programs those that are the same. For one thread at
/// a time.
class WeightStore {
 public:
  using Held = std::shared_ptr<const DeviceBuffer>;

  /// With `keeps_filters`, filters stay on the GPU as they were uploaded, so that packing them another way
  /// uploads nothing. The weights must outlive the store.
  WeightStore(const Weights& weights, int device, bool keeps_filters = false);

  /// By BufferId, the constants, tables and packed filters that the program's launches read. It waits for
  /// them.
  std::vector<Held> load(const Program& program, const Launcher& launcher);

  int device() const { return device_; }

 private:
  class Loading;

  const Weights& weights_;
  int device_;
  bool keeps_filters_;
  std::map<std::string, std::weak_ptr<const DeviceBuffer>> known_;
  std::map<std::string, Held> kept_;
};

}  // namespace convolt
