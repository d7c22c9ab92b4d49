#include <fmt/core.h>

#include <algorithm>

#include "host/compare/rig.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/tuner.hpp"
#include "host/shape/demand.hpp"

namespace convolt {
namespace {

/// Null if every candidate failed.
const Lap* tune_into(const Rig& rig, const Trial& trial, const Marshal& marshal, Row& row) {
  row.candidates = tune(trial, rig.options, marshal);
  const Lap* winner = winner_of(row.candidates);
  if (!winner) {
    row.error = "no candidate gave the right result";
    return nullptr;
  }
  row.candidate = winner->name;
  row.family = winner->name.substr(0, winner->name.find(' '));
  row.us = winner->us;
  if (row.candidates[0].finished()) row.default_us = row.candidates[0].us;
  return winner;
}

std::optional<Lap> best_of_cudnn(const Cudnn& cudnn, const Trial& trial, const Marshal& marshal, Row& row) {
  const std::string known = std::exchange(row.cudnn_plan, {});
  std::vector<Entrant> entrants;
  row.note = survive(trial.timer(), "cuDNN's heuristics", marshal, [&] { entrants = cudnn.entrants(trial); });
  if (!row.note.empty()) return std::nullopt;
  const Judge judge = lenient(trial.judge(), trial.operation().dtype);
  std::vector<Lap> laps;
  if (const auto named = std::ranges::find(entrants, known, &Entrant::name); named != entrants.end())
    laps = race(trial, {&*named, 1}, judge, Judging::leaders, marshal);
  if (!winner_of(laps)) laps = race(trial, entrants, judge, Judging::leaders, marshal);

  for (const Lap& lap : laps) {
    row.cudnn_timed += lap.us > 0 ? 1 : 0;
    row.cudnn_untried += lap.us == 0 && lap.fault.empty() ? 1 : 0;
  }
  const Lap* winner = winner_of(laps);
  if (!winner) {
    row.note = laps.empty() ? "cuDNN has no plan for it"
                            : fmt::format("none of cuDNN's plans works; {}: {}", laps[0].name, laps[0].fault);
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

/// Of the faster of convolt and cuDNN.
double matrix_rate(const Rig& rig) {
  const std::int64_t size = is_simulator(rig.timer.facts()) ? 32 : 4096;
  const Shape pixels{2, size, size / 32, 32};
  const Operation product{op::Conv{}, pixels, {size, size, 1, 1}, pixels, f16, nhwc, nhwc};
  const Trial trial(product, rig.timer);
  // A family that is being tried out may be the one that fails.
  double us =
      rig.timer.time(trial.workload(trial.contender(make_program(product, {.device = rig.timer.facts()}))));
  if (Row unused; rig.cudnn) {
    if (const std::optional<Lap> theirs = best_of_cudnn(*rig.cudnn, trial, {}, unused))
      us = std::min(us, theirs->us);
  }
  return demand_of(product).multiply_adds / us;
}

}  // namespace

void tune_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row) {
  tune_into(rig, Trial(operation, rig.timer), marshal, row);
}

void bench_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row) {
  const Trial trial(operation, rig.timer);
  const Lap* ours = tune_into(rig, trial, marshal, row);
  const std::optional<Lap> theirs = rig.cudnn ? best_of_cudnn(*rig.cudnn, trial, marshal, row) : std::nullopt;

  // A race's winner owes part of its time to luck, so the times that count are taken afresh.
  std::vector<Workload> finalists;
  std::vector<double*> figures;
  double slowest = 0;
  const auto enter = [&](const Lap* lap, double& figure) {
    if (!lap || !lap->finished()) return;
    finalists.push_back(trial.workload(lap->run));
    figures.push_back(&figure);
    slowest = std::max(slowest, lap->us);
  };
  const Lap* untuned = &row.candidates.at(0);
  enter(ours, row.us);
  if (untuned != ours) enter(untuned, row.default_us);
  if (theirs) enter(&*theirs, row.cudnn_us);
  const std::string error = survive(rig.timer, "the final timing", marshal, [&] {
    const std::vector<double> times = rig.timer.time(finalists, slowest);
    for (std::size_t i = 0; i < times.size(); ++i) *figures[i] = times[i];
  });
  if (untuned == ours) row.default_us = row.us;
  if (!error.empty()) row.error = "the final timing: " + error;
}

void bench_network(const Rig& rig, const Plan& plan, const Weights& weights, Row& row) {
  const int device = rig.timer.device();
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

Ceilings measure_ceilings(const Rig& rig) {
  return {rig.timer.empty_kernel(), copy_bandwidth(rig.timer), matrix_rate(rig)};
}

}  // namespace convolt
