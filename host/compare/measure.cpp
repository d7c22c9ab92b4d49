#include <fmt/core.h>

#include <algorithm>

#include "host/base/error.hpp"
#include "host/compare/full_check.hpp"
#include "host/graph/demand.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/engine.hpp"
#include "host/tune/choices.hpp"
#include "host/tune/tuner.hpp"

namespace convolt {
namespace {

Algorithm algorithm_of(const Measurement& measured) {
  return {measured.name, [&measured] { return measured.run; }};
}

std::optional<Measurement> best_of_cudnn(const PreparedCase& prepared, const Testbed& testbed,
                                         const StepGuard& guard, Row& row) {
  const std::vector<Algorithm> algorithms = cudnn_algorithms(prepared, testbed, guard, row);
  if (algorithms.empty()) return std::nullopt;
  const Verifier verifier = lenient(testbed.verifier().thinned(quick_check), testbed.operation().dtype);
  std::vector<Measurement> measurements;
  if (const auto named = std::ranges::find(algorithms, prepared.known_plan, &Algorithm::name);
      named != algorithms.end())
    measurements = autotune(testbed, {&*named, 1}, verifier, Verify::best_so_far, guard);
  if (!fastest_of(measurements))
    measurements = autotune(testbed, algorithms, verifier, Verify::best_so_far, guard);

  for (const Measurement& measured : measurements) {
    row.cudnn_timed += measured.us > 0 ? 1 : 0;
    row.cudnn_untried += measured.us == 0 && measured.fault.empty() ? 1 : 0;
  }
  const Measurement* winner = fastest_of(measurements);
  if (!winner) {
    row.cudnn_error = no_plan_works(measurements[0].name, measurements[0].fault);
    return std::nullopt;
  }
  for (const Measurement& measured : measurements) {
    if (measured.us > 0 && measured.us < winner->us)
      row.note = fmt::format("{} took {:.2f} us, but {}", measured.name, measured.us, measured.fault);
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
double matrix_rate(const BenchSetup& setup, const StepGuard& guard) {
  const std::int64_t size = is_simulator(setup.timer.facts()) ? 32 : 4096;
  const Shape pixels{2, size, size / 32, 32};
  const Operation product{op::Conv{}, pixels, {size, size, 1, 1}, pixels, f16, nhwc, nhwc};
  const PreparedCase prepared(setup, region_of(product));
  const Testbed testbed(prepared.data, setup.timer);
  const PlanOptions options{.device = setup.timer.facts()};
  std::vector<Measurement> measurements;
  for (const std::string& name : candidate_names(product, options)) {
    const Algorithm algorithm{name, [&] { return testbed.runnable(make_program(product, options, name)); }};
    measurements = autotune(testbed, {&algorithm, 1}, testbed.output_check(), Verify::all, guard);
    if (measurements[0].finished()) break;
  }
  Row unused;
  if (const std::optional<Measurement> theirs = best_of_cudnn(prepared, testbed, guard, unused))
    measurements.push_back(*theirs);
  const Measurement* fastest = fastest_of(measurements);
  if (!fastest) throw machine_error("no kernel gave the right result for a large matrix product");
  return demand_of(product).multiply_adds / setup.timer.time(testbed.workload(fastest->run));
}

/// The winner of a search owes part of its time to luck, so the times that count are taken afresh.
void time_finalists(const Testbed& testbed, const Measurement* theirs, const StepGuard& guard, Row& row) {
  std::vector<Workload> finalists;
  std::vector<double*> figures;
  double slowest = 0;
  const auto enter = [&](const Measurement* measured, double& figure) {
    if (!measured || !measured->finished()) return;
    finalists.push_back(testbed.workload(measured->run));
    figures.push_back(&figure);
    slowest = std::max(slowest, measured->us);
  };
  const Measurement* ours = fastest_of(row.candidates);
  const Measurement* untuned = &row.candidates.at(0);
  enter(ours, row.us);
  if (untuned != ours) enter(untuned, row.default_us);
  enter(theirs, row.cudnn_us);
  const std::string error = run_guarded(testbed.timer(), "the final timing", guard, [&] {
    const std::vector<double> times = testbed.timer().time(finalists, slowest);
    for (std::size_t i = 0; i < times.size(); ++i) *figures[i] = times[i];
  });
  if (untuned == ours) row.default_us = row.us;
  if (!error.empty()) row.error = "the final timing: " + error;
}

void check_finalists(const BenchSetup& setup, const Testbed& testbed, const Measurement* theirs,
                     const StepGuard& guard, Row& row) {
  FullCheck check(testbed, guard);
  if (const std::string error = theirs ? check.compare_with(algorithm_of(*theirs)) : ""; !error.empty())
    row.note = fmt::format("not compared with {}: {}", theirs->name, error);
  const Measurement* winner = fastest_of(row.candidates);
  for (Measurement& measured : row.candidates) {
    const bool is_default = &measured == row.candidates.data();
    if (!is_default && &measured != winner) continue;
    if (measured.fault.empty()) measured.fault = check(algorithm_of(measured), row);
    if (measured.fault.empty()) continue;
    if (row.error.empty())
      row.error = is_default ? "the default kernel fails" : "the fastest kernel fails the full check";
    if (&measured == winner) forget_choice(setup.options, Problem(testbed.region()));
  }
}

}  // namespace

void tune_case(const BenchSetup& setup, const Testbed& testbed, const StepGuard& guard, Row& row) {
  row.candidates = tune(testbed, setup.options, guard);
  const Measurement* winner = fastest_of(row.candidates);
  if (!winner) {
    row.error = "no candidate gave the right result";
    return;
  }
  row.candidate = winner->name;
  row.family = family_of(winner->name);
  row.us = winner->us;
  if (row.candidates[0].finished()) row.default_us = row.candidates[0].us;
}

void bench_case(const BenchSetup& setup, const PreparedCase& prepared, const StepGuard& guard, Row& row) {
  const Testbed testbed(prepared.data, setup.timer);
  tune_case(setup, testbed, guard, row);
  const std::optional<Measurement> theirs = best_of_cudnn(prepared, testbed, guard, row);
  time_finalists(testbed, theirs ? &*theirs : nullptr, guard, row);
  check_finalists(setup, testbed, theirs ? &*theirs : nullptr, guard, row);
}

void bench_network(const BenchSetup& setup, const Plan& plan, const Weights& weights, Row& row) {
  const int device = setup.timer.device();
  tune(plan.state().graph, setup.options, device, Retune::no);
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
  const std::vector<double> times = setup.timer.time(both, setup.timer.rough(both[1]));
  row.us = times[0];
  row.default_us = times[1];
}

Ceilings measure_ceilings(const BenchSetup& setup, const StepGuard& guard) {
  Ceilings ceilings;
  const std::string error = run_guarded(setup.timer, "the empty kernel and the copy", guard, [&] {
    ceilings = {setup.timer.empty_kernel(), copy_bandwidth(setup.timer)};
  });
  if (!error.empty()) throw machine_error("{}", error);
  ceilings.multiply_adds_per_us = matrix_rate(setup, guard);
  return ceilings;
}

}  // namespace convolt
