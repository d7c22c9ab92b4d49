#include "host/runtime/tuner.hpp"

#include <map>
#include <set>

#include "convolt/tune.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/cache.hpp"
#include "host/runtime/choices.hpp"
#include "host/runtime/compiler.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

constexpr int shortlist_length = 12;
/// The cost model is less to be trusted between families than within one.
constexpr int from_each_family = 3;

}  // namespace

std::vector<Ranked> shortlist(const Operation& operation, const PlanOptions& options) {
  std::vector<Ranked> ranked = ranked_candidates(operation, options);
  if (!ranked.empty() && ranked[0].family == options.family)
    std::erase_if(ranked, [&](const Ranked& each) { return each.family != options.family; });

  std::map<std::string_view, int> seen;
  int spare = shortlist_length;
  for (const Ranked& each : ranked) spare -= seen[each.family]++ < from_each_family ? 1 : 0;
  seen.clear();
  std::vector<Ranked> chosen;
  for (const Ranked& each : ranked) {
    if (seen[each.family]++ < from_each_family || spare-- > 0) chosen.push_back(each);
  }
  return chosen;
}

void compile_shortlist(const Operation& operation, const PlanOptions& options) try {
  std::vector<Kernel> kernels;
  for (const Ranked& each : shortlist(operation, options)) {
    for (Kernel& kernel : kernels_of(make_program(operation, options, each.name)))
      kernels.push_back(std::move(kernel));
  }
  compile(kernels, options.device->arch);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the candidate fails again in the race, on its own.
}

std::vector<Lap> tune(const Trial& trial, const PlanOptions& options, const Marshal& marshal) {
  const Operation& operation = trial.operation();
  compile_shortlist(operation, options);
  std::vector<Entrant> entrants;
  for (const Ranked& each : shortlist(operation, options)) {
    entrants.push_back(
        {each.name, [&, name = each.name] { return trial.contender(make_program(operation, options, name)); },
         each.cost});
  }
  std::vector<Lap> laps = race(trial, entrants, trial.judge(), Judging::everyone, marshal);
  if (const Lap* winner = winner_of(laps)) remember_choice(options, operation, winner->name);
  return laps;
}

std::vector<Tuned> tune(const Plan& plan, int device) {
  require_writable_cache();
  const Timer timer(device);
  PlanOptions options = plan.state().options;
  options.device = timer.facts();
  std::vector<Tuned> tuned;
  std::set<std::string> seen;
  for (const Launch& launch : make_program(plan.state().graph, options).launches) {
    if (!launch.operation || !seen.insert(to_string(*launch.operation)).second) continue;
    const std::vector<Lap> laps = tune(Trial(*launch.operation, timer), options);
    const Lap* winner = winner_of(laps);
    if (!winner)
      lack("layer {}: no kernel gave the right result; {}: {}", launch.layer, laps.at(0).name, laps[0].fault);
    tuned.push_back({launch.layer, winner->name, winner->us, laps[0].us});
  }
  return tuned;
}

}  // namespace convolt
