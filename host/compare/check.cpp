#include <fmt/core.h>

#include <algorithm>

#include "host/compare/full_check.hpp"
#include "host/plan/plan.hpp"
#include "host/reference/evaluate.hpp"
#include "host/tune/choices.hpp"

namespace convolt {
namespace {

/// Has the check compare with the first of cuDNN's plans that is right.
void take_a_right_plan(std::span<const Algorithm> plans, FullCheck& check, Row& row) {
  std::string first_error;
  for (const Algorithm& plan : plans) {
    const std::string error = check.compare_with(plan);
    if (error.empty()) {
      row.cudnn_plan = plan.name;
      return;
    }
    if (first_error.empty()) first_error = no_plan_works(plan.name, error);
  }
  if (!plans.empty()) row.cudnn_error = first_error;
}

/// Errors grow from layer to layer, so this is a share of the largest output and not a bound on each sum.
double network_tolerance(DType dtype) { return dtype == f32 ? 1e-4 : dtype == bf16 ? 8e-2 : 1e-2; }

}  // namespace

void check_case(const BenchSetup& setup, const PreparedCase& prepared, const StepGuard& guard, Row& row) {
  const Testbed testbed(prepared.data, setup.timer);
  const Program program = make_program(testbed.operation(), setup.options, remembered_choices(setup.options));
  row.candidate = program.launches.back().candidate;
  row.family = program.launches.back().family();
  FullCheck check(testbed, guard);
  take_a_right_plan(cudnn_algorithms(prepared, testbed, guard, row), check, row);
  row.error = check({row.candidate, [&] { return testbed.runnable(program); }}, row);
}

void check_on_cpu(const Operation& operation, Row& row) {
  const HostTensor x = seeded_tensor(operation.x, 1);
  const HostTensor w = seeded_tensor(operation.w, 2);
  row.family = row.candidate = "cpu";
  const Verifier::Verdict verdict =
      Verifier(operation, x, w)(evaluate(to_graph(operation), {&x, 1}, {{"w", w}}, operation.dtype)[0]);
  row.checked = verdict.checked;
  row.worst = verdict.worst;
  row.error = verdict.complaint();
}

std::vector<HostTensor> seeded_inputs(const Plan& plan) {
  std::vector<HostTensor> inputs;
  for (const Port& port : plan.inputs()) inputs.push_back(seeded_tensor(port.shape, inputs.size()));
  return inputs;
}

void check_network(const BenchSetup& setup, const Plan& plan, const Weights& weights, Row& row) {
  const std::vector<HostTensor> inputs = seeded_inputs(plan);
  const std::vector<HostTensor> actual = run_guarded(Engine(plan, weights, setup.timer.device()), inputs);
  const std::vector<HostTensor> expected = evaluate(plan.state().graph, inputs, weights, setup.options.dtype);
  for (std::size_t port = 0; port < expected.size(); ++port) {
    const Verifier::Verdict verdict =
        within_share(actual[port], expected[port], network_tolerance(setup.options.dtype));
    row.checked += verdict.checked;
    row.worst = std::max(row.worst, verdict.worst);
    if (row.error.empty() && !verdict.passed())
      row.error = fmt::format("in {}, {}", plan.outputs()[port].name, verdict.complaint());
  }
}

}  // namespace convolt
