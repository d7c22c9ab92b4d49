#include "host/tune/choices.hpp"

#include <fmt/format.h>

#include <sstream>

#include "host/families/family.hpp"
#include "host/runtime/cache.hpp"
#include "host/runtime/sources.hpp"

namespace convolt {
namespace {

struct Winner {
  double us = 0;
  std::string name;
  std::string launch;
};

std::string launch_of(const Candidate& candidate) {
  const Call call = candidate.build();
  return fmt::format("{}<{}> on {}x{} blocks", call.kernel.name, call.kernel.config, call.blocks,
                     call.blocks_y);
}

std::string key_of(const PlanOptions& options, const Problem& problem) {
  return fmt::format("{} with {} multiprocessors, preferring [{}], skipping [{}], from {}: {}",
                     options.device.value().name, options.device->multiprocessors, options.family,
                     fmt::join(skipped_families(), " "), kernel_sources().digest, problem.key());
}

/// It has no name if there is none.
Winner stored_winner(const PlanOptions& options, const Problem& problem) {
  std::istringstream lines(cache_read(CacheSection::tuning, key_of(options, problem)).value_or(""));
  lines.imbue(std::locale::classic());
  Winner winner;
  std::getline(lines >> winner.us >> std::ws, winner.name);
  std::getline(lines, winner.launch);
  return winner;
}

}  // namespace

bool remember_choice(const PlanOptions& options, const Problem& problem, const Candidate& winner, double us) {
  return cache_write(CacheSection::tuning, key_of(options, problem),
                     fmt::format("{}\n{}\n{}", us, winner.name(), launch_of(winner)));
}

void forget_choice(const PlanOptions& options, const Problem& problem) {
  cache_write(CacheSection::tuning, key_of(options, problem), "");
}

Chooser remembered_choices(const PlanOptions& options) {
  return [options](const Problem& problem, const Candidates& candidates) -> Chosen {
    const Winner winner = stored_winner(options, problem);
    // Another release may give the name to another config, whose time is unknown.
    if (const Candidate* named = find_candidate(candidates, winner.name);
        named && launch_of(*named) == winner.launch)
      return {named, winner.us};
    if (!problem.region.is_fused() || problem.pool.size() > 1) return {};
    const Problem alone(problem.region.unfused());
    return {find_candidate(candidates, stored_winner(options, alone).name)};
  };
}

}  // namespace convolt
