// A family has far more configs than are worth naming, compiling or timing.
#pragma once

#include <cmath>
#include <map>
#include <ranges>

#include "host/families/family.hpp"

namespace convolt {

/// Up to three of a config's choices, such as the sides of its tile. Each is from -1 to 2^20.
struct Trait {
  Trait(Offset a, Offset b = 0, Offset c = 0) : key((a + 1) << 42 | (b + 1) << 21 | (c + 1)) {}
  Offset key;
};

/// Keeps the cheapest config for each value of each trait, so that the tuner sees every kind at its best.
template <class Config>
class Shortlist {
 public:
  explicit Shortlist(const Request& request) : request_(request) {}

  void offer(const Config& config, const Work& work, std::initializer_list<Trait> traits) {
    // A compiler that is held to an occupancy needs some slack, where running fewer blocks cannot give it
    // more.
    if (work.min_blocks == 0 && occupancy(request_.device, work, 16) == 0) return;
    const double cost = estimate(request_.device, work, request_.weights);
    if (std::isinf(cost)) return;
    std::shared_ptr<const Entry> entry;
    best_.resize(traits.size());
    auto by_value = best_.begin();
    for (const Trait& trait : traits) {
      const Offset key = request_.exhaustive ? std::ssize(*by_value) : trait.key;
      std::shared_ptr<const Entry>& best = (*by_value++)[key];
      if (best && best->cost <= cost) continue;
      if (!entry) entry = std::make_shared<const Entry>(Entry{config, work, cost});
      best = entry;
    }
  }

  /// `name(config, work)` gives a variant, and `build(problem, config, work)` a Call.
  Candidates candidates(const auto& name, const auto& build) const {
    Candidates list;
    std::set<const Entry*> listed;
    for (const auto& [key, entry] : best_ | std::views::join) {
      if (!listed.insert(entry.get()).second) continue;
      const Work& work = entry->work;
      const int min_blocks = work.min_blocks > 0 ? work.min_blocks : occupancy(request_.device, work);
      list.push_back({name(entry->config, work),
                      entry->cost,
                      [&problem = request_.problem, entry, build, min_blocks] {
                        Call call = build(problem, entry->config, entry->work);
                        call.kernel.min_blocks = min_blocks;
                        return call;
                      },
                      {entry, &work}});
    }
    return list;
  }

 private:
  struct Entry {
    Config config;
    Work work;
    double cost;
  };

  const Request& request_;
  std::vector<std::map<Offset, std::shared_ptr<const Entry>>> best_;  ///< For each trait.
};

}  // namespace convolt
