// For families with far more tilings than are worth naming, compiling or timing.
#pragma once

#include <algorithm>
#include <cmath>

#include "host/families/family.hpp"

namespace convolt {

/// Keeps the cheapest few of the configs that it is offered.
template <class Config>
class Shortlist {
 public:
  explicit Shortlist(std::size_t length = 16) : length_(length) {}

  void offer(const DeviceFacts& device, const Work& work, const Config& config) {
    // The compiler needs some slack, where it cannot be given more by running fewer blocks.
    Work roomy = work;
    roomy.registers += 16;
    if (roomy.registers > 255 || occupancy(device, roomy) == 0) return;
    const double cost = estimate(device, work);
    if (std::isinf(cost) || (entries_.size() == length_ && cost >= entries_.front().cost)) return;
    if (entries_.size() == length_) {
      std::ranges::pop_heap(entries_, {}, &Entry::cost);
      entries_.pop_back();
    }
    entries_.push_back({cost, work, config, occupancy(device, work)});
    std::ranges::push_heap(entries_, {}, &Entry::cost);
  }

  /// `name(config)` gives a variant and `build(config, work)` a Call, which is then held to the registers
  /// that its cost assumed.
  template <class Name, class Build>
  void propose(Candidates& candidates, const Name& name, const Build& build) const {
    for (const Entry& entry : entries_) {
      candidates.push_back({name(entry.config), entry.cost, [entry, build] {
                              Call call = build(entry.config, entry.work);
                              call.kernel.min_blocks = entry.resident;
                              return call;
                            }});
    }
  }

 private:
  struct Entry {
    double cost;
    Work work;
    Config config;
    int resident;
  };

  std::size_t length_;
  std::vector<Entry> entries_;
};

}  // namespace convolt
