#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "host/compare/rig.hpp"
#include "host/plan/plan.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/choices.hpp"

namespace convolt {
namespace {

void note_verdict(const Judge::Verdict& verdict, Row& row) {
  row.checked = verdict.checked;
  row.worst = verdict.worst;
  row.error = verdict.complaint();
}

/// The output of the first of cuDNN's plans that is right, by the lenient bound.
std::optional<HostTensor> cudnn_output(const Cudnn& cudnn, const Trial& trial, const Marshal& marshal,
                                       Row& row) {
  const Judge judge = lenient(trial.judge(), trial.operation().dtype);
  std::vector<Entrant> entrants;
  row.note = survive(trial.timer(), "cuDNN's heuristics", marshal, [&] { entrants = cudnn.entrants(trial); });
  for (const Entrant& entrant : entrants) {
    std::optional<HostTensor> output;
    const std::string error = survive(trial.timer(), entrant.name, marshal, [&] {
      const Contender contender = entrant.prepare();
      if (!contender) return;
      HostTensor y = download(trial.run(contender));
      if (const Judge::Verdict verdict = judge(y); !verdict.passed()) throw Error(verdict.complaint());
      output = std::move(y);
    });
    if (output) {
      row.cudnn_plan = entrant.name;
      row.note.clear();
      return output;
    }
    if (row.note.empty()) row.note = fmt::format("none of cuDNN's plans works; {}: {}", entrant.name, error);
  }
  if (row.note.empty()) row.note = "cuDNN has no plan for it";
  return std::nullopt;
}

void check_against_cudnn(const Cudnn& cudnn, const Trial& trial, const HostTensor& y, const Marshal& marshal,
                         Row& row) {
  const std::optional<HostTensor> theirs = cudnn_output(cudnn, trial, marshal, row);
  if (!theirs) return;
  // Where cuDNN itself misses our bound on the sample, the two may differ by that much more.
  const Judge::Verdict own = trial.judge()(*theirs);
  const Judge::Verdict verdict = trial.judge().against(y, *theirs, own.passed() ? 1 : 4 * own.worst);
  row.cudnn_checked = verdict.checked;
  row.cudnn_worst = verdict.worst;
  if (row.error.empty() && !verdict.passed()) row.error = "against cuDNN, " + verdict.complaint();
}

/// Errors grow from layer to layer, so this is a share of the largest output and not a bound on each sum.
double network_tolerance(DType dtype) { return dtype == f32 ? 1e-4 : dtype == bf16 ? 8e-2 : 1e-2; }

}  // namespace

void check_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row) {
  const Trial trial(operation, rig.timer, Judge::usual_budget);
  Program program = make_program(operation, rig.options, remembered_choices(rig.options));
  row.candidate = program.launches.at(0).candidate;
  row.family = program.launches[0].family();

  HostTensor y;
  row.error = survive(rig.timer, row.candidate, marshal,
                      [&] { y = download(trial.run(trial.contender(std::move(program)))); });
  if (!row.error.empty()) return;
  note_verdict(trial.judge()(y), row);
  // The judge may see only a sample, and the inputs are all finite.
  if (row.error.empty() && std::ranges::any_of(y.values, [](float value) { return std::isnan(value); }))
    row.error = "some outputs are NaN, or were not written";
  if (rig.cudnn) check_against_cudnn(*rig.cudnn, trial, y, marshal, row);
}

void check_on_cpu(const Operation& operation, Row& row) {
  const HostTensor x = seeded_tensor(operation.x, 1);
  const HostTensor w = seeded_tensor(operation.w, 2);
  row.family = row.candidate = "cpu";
  note_verdict(Judge(operation, x, w)(evaluate(to_graph(operation), {&x, 1}, {{"w", w}}, operation.dtype)[0]),
               row);
}

std::vector<HostTensor> seeded_inputs(const Plan& plan) {
  std::vector<HostTensor> inputs;
  for (const Port& port : plan.inputs()) inputs.push_back(seeded_tensor(port.shape, inputs.size()));
  return inputs;
}

void check_network(const Rig& rig, const Plan& plan, const Weights& weights, Row& row) {
  const std::vector<HostTensor> inputs = seeded_inputs(plan);
  const std::vector<HostTensor> actual = run_guarded(Engine(plan, weights, rig.timer.device()), inputs);
  const std::vector<HostTensor> expected = evaluate(plan.state().graph, inputs, weights, rig.options.dtype);
  for (std::size_t port = 0; port < expected.size(); ++port) {
    const Judge::Verdict verdict =
        within_share(actual[port], expected[port], network_tolerance(rig.options.dtype));
    row.checked += verdict.checked;
    row.worst = std::max(row.worst, verdict.worst);
    if (row.error.empty() && !verdict.passed())
      row.error = fmt::format("in {}, {}", plan.outputs()[port].name, verdict.complaint());
  }
}

}  // namespace convolt
