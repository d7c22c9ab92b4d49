#include "host/tune/tuner.hpp"

#include <algorithm>
#include <map>

#include "host/base/error.hpp"
#include "host/families/family.hpp"
#include "host/plan/dynamic_sizes.hpp"
#include "host/runtime/cache.hpp"
#include "host/runtime/compiler.hpp"
#include "host/tune/choices.hpp"

namespace convolt {
namespace {

constexpr int shortlist_length = 12;
/// The cost model is less to be trusted between families than within one.
constexpr int from_each_family = 3;

bool has_been_timed(const Problem& problem, const PlanOptions& options) {
  return remembered_choices(options)(problem, candidates_for(problem, device_of(options), options.family))
             .us > 0;
}

}  // namespace

Candidates shortlist(const Problem& problem, const PlanOptions& options) {
  Candidates ranked = candidates_for(problem, device_of(options), options.family);
  if (!ranked.empty() && ranked[0].family == options.family)
    std::erase_if(ranked, [&](const Candidate& each) { return each.family != options.family; });

  std::map<std::string_view, int> seen;
  int spare = shortlist_length;
  for (const Candidate& each : ranked) spare -= seen[each.family]++ < from_each_family ? 1 : 0;
  seen.clear();
  Candidates chosen;
  for (const Candidate& each : ranked) {
    if (seen[each.family]++ < from_each_family || spare-- > 0) chosen.push_back(each);
  }
  return chosen;
}

void compile_shortlists(std::span<const Region> regions, const PlanOptions& options) try {
  std::vector<Kernel> kernels;
  for (const Region& region : regions) {
    const Problem problem(region);
    for (const Candidate& each : shortlist(problem, options)) {
      for (Kernel& kernel : kernels_of(make_program(region, each.build(), device_of(options))))
        kernels.push_back(std::move(kernel));
    }
  }
  compile(kernels, device_of(options).arch);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the candidate fails again when it is timed, alone.
}

std::vector<Measurement> tune(const Testbed& testbed, const PlanOptions& options, const StepGuard& guard) {
  compile_shortlists({&testbed.region(), 1}, options);
  const Problem problem(testbed.region());
  const Candidates candidates = shortlist(problem, options);
  std::vector<Algorithm> algorithms;
  for (const Candidate& each : candidates) {
    algorithms.push_back(
        {each.name(),
         [&] { return testbed.runnable(make_program(problem.region, each.build(), device_of(options))); },
         each.cost});
  }
  std::vector<Measurement> measurements =
      autotune(testbed, algorithms, testbed.output_check(), Verify::all, guard);
  if (const Measurement* winner = fastest_of(measurements))
    remember_choice(options, problem, candidates[winner - measurements.data()], winner->us);
  return measurements;
}

std::vector<Tuned> tune(Program program, const PlanOptions& options, int device, Retune retune) {
  std::vector<Program::Layer> layers = std::move(program.layers);
  if (retune == Retune::no)
    std::erase_if(layers, [&](const auto& each) { return has_been_timed(Problem(each.region), options); });
  if (layers.empty()) return {};
  require_writable_cache();
  std::vector<Region> regions(layers.size());
  std::ranges::transform(layers, regions.begin(), &Program::Layer::region);
  compile_shortlists(regions, options);

  const Timer timer(device);
  std::vector<Tuned> tuned;
  for (const auto& [name, region] : layers) {
    const std::vector<Measurement> measurements = tune(Testbed(region, timer), options);
    const Measurement* winner = fastest_of(measurements);
    if (!winner)
      throw machine_error("layer {}: no kernel gave the right result; {}: {}", name, measurements.at(0).name,
                          measurements[0].fault);
    tuned.push_back({name, winner->name, winner->us, measurements[0].us});
  }
  return tuned;
}

std::vector<Tuned> tune(const Graph& graph, PlanOptions options, int device, Retune retune,
                        const SizeClass* sizes) {
  options.device = device_facts(device);
  return tune(make_program(graph, options, {}, sizes), options, device, retune);
}

std::vector<Tuned> tune(const Plan& plan, int device) {
  PlanOptions options = plan.state().options;
  options.device = device_facts(device);
  if (std::optional<Program> shared = program_of_class(plan, options))
    tune(std::move(*shared), options, device, Retune::yes);
  return tune(plan.state().graph, options, device, Retune::yes);
}

}  // namespace convolt
