// For families with far more tilings than are worth naming, compiling or timing.
#pragma once

#include <algorithm>
#include <cmath>

#include "host/families/family.hpp"

namespace convolt {

/// The registers that each thread can have, where a multiprocessor runs so many. Each of its four schedulers
/// has a quarter.
constexpr int register_limit(int threads) {
  return lesser(65536 / round_up(threads, 4 * warp_size) / 8 * 8, 255);
}

/// Keeps the cheapest few of the configs that it is offered.
template <class Config>
class Shortlist {
 public:
  void offer(const DeviceFacts& device, const Work& work, const Config& config) {
    // The compiler needs some slack, where it cannot be given more by running fewer blocks.
    if (work.registers + 16 > register_limit(work.threads)) return;
    const double cost = estimate(device, work);
    if (std::isinf(cost) || (entries_.size() == length && cost >= entries_.front().cost)) return;
    if (entries_.size() == length) {
      std::ranges::pop_heap(entries_, {}, &Entry::cost);
      entries_.pop_back();
    }
    entries_.push_back({cost, work, config, resident_blocks(device, work)});
    std::ranges::push_heap(entries_, {}, &Entry::cost);
  }

  /// `name(config)` gives a variant and `build(config, work)` a Call, which is then held to the registers
  /// that its cost assumed.
  template <class Name, class Build>
  void propose(Candidates& candidates, const Name& name, const Build& build) const {
    for (const Entry& entry : entries_) {
      candidates.push_back({name(entry.config), entry.cost, [entry, build] {
                              Call call = build(entry.config, entry.work);
                              int& blocks = call.kernel.min_blocks = entry.resident;
                              while (blocks > 1 &&
                                     register_limit(blocks * entry.work.threads) < entry.work.registers)
                                --blocks;
                              return call;
                            }});
    }
  }

 private:
  static constexpr std::size_t length = 16;

  struct Entry {
    double cost;
    Work work;
    Config config;
    int resident;
  };

  std::vector<Entry> entries_;
};

}  // namespace convolt
