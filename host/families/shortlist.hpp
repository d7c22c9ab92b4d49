// A family has far more configs than are worth naming, compiling or timing.
#pragma once

#include <climits>
#include <cmath>
#include <map>
#include <ranges>

#include "host/families/family.hpp"
#include "host/families/samples.hpp"

namespace convolt {

/// Up to three of a config's choices, such as the sides of its tile. Each is from -1 to 2^20.
struct Trait {
  Trait(Offset a, Offset b = 0, Offset c = 0) : key((a + 1) << 42 | (b + 1) << 21 | (c + 1)) {}
  Offset key;
};

/// Keeps the cheapest config for each value of each trait, so that the tuner sees every kind at its best.
/// `Kind` is one of Subject's.
template <class Config, class Kind = Problem>
class Shortlist {
 public:
  /// Sets the blocks of the work for other sizes of a class, and its tiles if they are more. False if the
  /// config cannot run those.
  using Resize = std::function<bool(const Kind&, Config&, Work&)>;

  Shortlist(const Request& request, Resize resize)
      : Shortlist(request, request.problem, samples_of(request.problem), std::move(resize)) {}
  Shortlist(const Request& request, const Kind& subject, std::vector<Sample<Kind>> samples, Resize resize)
      : request_(request), subject_(subject), samples_(std::move(samples)), resize_(std::move(resize)) {}

  void offer(const Config& config, const Work& work, std::initializer_list<Trait> traits) {
    // A compiler that is held to an occupancy needs some slack, where running fewer blocks cannot give it
    // more.
    if (work.min_blocks == 0 && occupancy(request_.device, work, 16) == 0) return;
    const double cost = cost_of(config, work);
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

  /// `name(config, work)` gives a variant, and `build(subject, config, work)` a Call.
  Candidates candidates(const auto& name, const auto& build) const {
    Candidates list;
    std::set<const Entry*> listed;
    for (const auto& [key, entry] : best_ | std::views::join) {
      if (!listed.insert(entry.get()).second) continue;
      const Work& work = entry->work;
      const int min_blocks = work.min_blocks > 0 ? work.min_blocks : occupancy(request_.device, work);
      const auto call_of = [build, min_blocks](const Kind& subject, const Entry& sized) {
        Call call = build(subject, sized.config, sized.work);
        call.kernel.min_blocks = min_blocks;
        return call;
      };
      const auto build_for = [entry, resize = resize_, call_of](Subject subject) -> std::optional<Call> {
        const Kind& other = *std::get<const Kind*>(subject);
        Entry sized = *entry;
        if (!resize(other, sized.config, sized.work) || sized.work.blocks > INT_MAX) return std::nullopt;
        return call_of(other, sized);
      };
      list.push_back({name(entry->config, work),
                      entry->cost,
                      [&subject = subject_, entry, call_of] { return call_of(subject, *entry); },
                      build_for,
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

  /// In a class it is the geometric mean over the samples, since tiles and waves that fit one size exactly
  /// fit few others.
  double cost_of(const Config& config, const Work& work) {
    const double typical = estimate(request_.device, work, request_.weights);
    // No class's sizes make up for so much.
    constexpr double hopeless = 2;
    if (samples_.empty() || typical > hopeless * least_typical_)
      return typical * (samples_.empty() ? 1 : hopeless);
    least_typical_ = lesser(least_typical_, typical);
    double product = 1;
    for (const Sample<Kind>& sample : samples_) {
      Entry sized{config, work};
      sized.work.tiles = 0;
      sized.work.memory_bytes *= sample.share;
      const bool fits = resize_(sample.subject, sized.config, sized.work);
      sized.work.tiles = greater(sized.work.tiles, sized.work.blocks);
      product *= fits ? estimate(request_.device, sized.work, request_.weights) : typical * hopeless;
    }
    return std::pow(product, 1 / static_cast<double>(samples_.size()));
  }

  const Request& request_;
  const Kind& subject_;
  std::vector<Sample<Kind>> samples_;
  Resize resize_;
  double least_typical_ = 1e30;
  std::vector<std::map<Offset, std::shared_ptr<const Entry>>> best_;  ///< For each trait.
};

}  // namespace convolt
