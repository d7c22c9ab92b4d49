#include <fmt/core.h>

#include <algorithm>

#include "host/base/error.hpp"
#include "host/compare/full_check.hpp"
#include "host/graph/demand.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/choices.hpp"
#include "host/runtime/engine.hpp"
#include "host/tune/tuner.hpp"

namespace convolt {
namespace {

Entrant entrant_of(const Lap& lap) {
  return {lap.name, [&lap] { return lap.run; }};
}

std::optional<Lap> best_of_cudnn(const PreparedCase& prepared, const Trial& trial, const Marshal& marshal,
                                 Row& row) {
  const std::vector<Entrant> entrants = cudnn_entrants(prepared, trial, marshal, row);
  if (entrants.empty()) return std::nullopt;
  const Verifier verifier = lenient(trial.verifier().thinned(quick_check), trial.operation().dtype);
  std::vector<Lap> laps;
  if (const auto named = std::ranges::find(entrants, prepared.known_plan, &Entrant::name);
      named != entrants.end())
    laps = race(trial, {&*named, 1}, verifier, Judging::leaders, marshal);
  if (!winner_of(laps)) laps = race(trial, entrants, verifier, Judging::leaders, marshal);

  for (const Lap& lap : laps) {
    row.cudnn_timed += lap.us > 0 ? 1 : 0;
    row.cudnn_untried += lap.us == 0 && lap.fault.empty() ? 1 : 0;
  }
  const Lap* winner = winner_of(laps);
  if (!winner) {
    row.cudnn_error = no_plan_works(laps[0].name, laps[0].fault);
    return std::nullopt;
  }
  for (const Lap& lap : laps) {
    if (lap.us > 0 && lap.us < winner->us)
      row.note = fmt::format("{} took {:.2f} us, but {}", lap.name, lap.us, lap.fault);
  }
  row.cudnn_plan = winner->name;
  return *winner;
}

double copy_bandwidth(const Timer& timer) {
  const std::int64_t bytes = 10 * timer.cache_bytes();
  const Rotation halves(nullptr, bytes, 2, timer.device());
  return 2 * static_cast<double>(bytes) / timer.time({[&](int, Stream stream) {
    CONVOLT_CUDA(cuMemcpyDtoDAsync, device_address(halves[1]), device_address(halves[0]), bytes, stream);
  }});
}

/// Of the faster of cuDNN and the first of convolt's candidates that works.
double matrix_rate(const Rig& rig, const Marshal& marshal) {
  const std::int64_t size = is_simulator(rig.timer.facts()) ? 32 : 4096;
  const Shape pixels{2, size, size / 32, 32};
  const Operation product{op::Conv{}, pixels, {size, size, 1, 1}, pixels, f16, nhwc, nhwc};
  const PreparedCase prepared(rig, region_of(product));
  const Trial trial(prepared.data, rig.timer);
  const PlanOptions options{.device = rig.timer.facts()};
  std::vector<Lap> laps;
  for (const std::string& name : candidate_names(product, options)) {
    const Entrant entrant{name, [&] { return trial.contender(make_program(product, options, name)); }};
    laps = race(trial, {&entrant, 1}, trial.output_check(), Judging::everyone, marshal);
    if (laps[0].finished()) break;
  }
  Row unused;
  if (const std::optional<Lap> theirs = best_of_cudnn(prepared, trial, marshal, unused))
    laps.push_back(*theirs);
  const Lap* fastest = winner_of(laps);
  if (!fastest) throw machine_error("no kernel gave the right result for a large matrix product");
  return demand_of(product).multiply_adds / rig.timer.time(trial.workload(fastest->run));
}

/// A race's winner owes part of its time to luck, so the times that count are taken afresh.
void time_finalists(const Trial& trial, const Lap* theirs, const Marshal& marshal, Row& row) {
  std::vector<Workload> finalists;
  std::vector<double*> figures;
  double slowest = 0;
  const auto enter = [&](const Lap* lap, double& figure) {
    if (!lap || !lap->finished()) return;
    finalists.push_back(trial.workload(lap->run));
    figures.push_back(&figure);
    slowest = std::max(slowest, lap->us);
  };
  const Lap* ours = winner_of(row.candidates);
  const Lap* untuned = &row.candidates.at(0);
  enter(ours, row.us);
  if (untuned != ours) enter(untuned, row.default_us);
  enter(theirs, row.cudnn_us);
  const std::string error = survive(trial.timer(), "the final timing", marshal, [&] {
    const std::vector<double> times = trial.timer().time(finalists, slowest);
    for (std::size_t i = 0; i < times.size(); ++i) *figures[i] = times[i];
  });
  if (untuned == ours) row.default_us = row.us;
  if (!error.empty()) row.error = "the final timing: " + error;
}

void check_finalists(const Rig& rig, const Trial& trial, const Lap* theirs, const Marshal& marshal,
                     Row& row) {
  FullCheck check(trial, marshal);
  if (const std::string error = theirs ? check.compare_with(entrant_of(*theirs)) : ""; !error.empty())
    row.note = fmt::format("not compared with {}: {}", theirs->name, error);
  const Lap* winner = winner_of(row.candidates);
  for (Lap& lap : row.candidates) {
    const bool is_default = &lap == row.candidates.data();
    if (!is_default && &lap != winner) continue;
    if (lap.fault.empty()) lap.fault = check(entrant_of(lap), row);
    if (lap.fault.empty()) continue;
    if (row.error.empty())
      row.error = is_default ? "the default kernel fails" : "the fastest kernel fails the full check";
    if (&lap == winner) forget_choice(rig.options, Problem(trial.region()));
  }
}

}  // namespace

void tune_case(const Rig& rig, const Trial& trial, const Marshal& marshal, Row& row) {
  row.candidates = tune(trial, rig.options, marshal);
  const Lap* winner = winner_of(row.candidates);
  if (!winner) {
    row.error = "no candidate gave the right result";
    return;
  }
  row.candidate = winner->name;
  row.family = family_of(winner->name);
  row.us = winner->us;
  if (row.candidates[0].finished()) row.default_us = row.candidates[0].us;
}

void bench_case(const Rig& rig, const PreparedCase& prepared, const Marshal& marshal, Row& row) {
  const Trial trial(prepared.data, rig.timer);
  tune_case(rig, trial, marshal, row);
  const std::optional<Lap> theirs = best_of_cudnn(prepared, trial, marshal, row);
  time_finalists(trial, theirs ? &*theirs : nullptr, marshal, row);
  check_finalists(rig, trial, theirs ? &*theirs : nullptr, marshal, row);
}

void bench_network(const Rig& rig, const Plan& plan, const Weights& weights, Row& row) {
  const int device = rig.timer.device();
  tune(plan.state().graph, rig.options, device, Retune::no);
  std::vector<Tensor> tensors;
  for (const HostTensor& values : seeded_inputs(plan))
    upload(values, tensors.emplace_back(plan.inputs()[tensors.size()], device));
  for (const Port& port : plan.outputs()) tensors.emplace_back(port, device);
  const std::vector<Binding> bindings(tensors.begin(), tensors.end());
  const auto workload = [&](const Engine& engine) {
    return Workload{.enqueue =
                        [&, context = std::make_shared<Context>(engine.context())](int, Stream stream) {
                          const std::size_t inputs = plan.inputs().size();
                          context->run(std::span(bindings).first(inputs), std::span(bindings).subspan(inputs),
                                       stream);
                        },
                    .cold = false};
  };
  const std::array both{workload(Engine(plan, weights, device)),
                        workload(make_engine(plan.state().program, weights, device))};
  const std::vector<double> times = rig.timer.time(both, rig.timer.rough(both[1]));
  row.us = times[0];
  row.default_us = times[1];
}

Ceilings measure_ceilings(const Rig& rig, const Marshal& marshal) {
  Ceilings ceilings;
  const std::string error = survive(rig.timer, "the empty kernel and the copy", marshal, [&] {
    ceilings = {rig.timer.empty_kernel(), copy_bandwidth(rig.timer)};
  });
  if (!error.empty()) throw machine_error("{}", error);
  ceilings.multiply_adds_per_us = matrix_rate(rig, marshal);
  return ceilings;
}

}  // namespace convolt
