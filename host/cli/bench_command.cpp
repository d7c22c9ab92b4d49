#include <fmt/core.h>

#include <map>

#include "host/base/printable.hpp"
#include "host/cli/suite_run.hpp"

namespace convolt::cli {
namespace {

/// By case, cuDNN's winners in `file` and in the rows that are being retried. On another card or version they
/// may no longer be its best.
std::map<std::string, std::string> known_plans(const std::string& file, const Results& now) {
  std::map<std::string, std::string> plans;
  for (const Results& earlier : {now, file.empty() ? now : load_results(file)}) {
    if (!earlier.is_from_same_machine(now)) {
      fmt::print(stderr, "convolt: {} is from another GPU or cuDNN, so its plans are not used\n",
                 printable(file));
      continue;
    }
    for (const Row& row : earlier.cases) {
      if (!row.cudnn_plan.empty()) plans[row.id] = row.cudnn_plan;
    }
  }
  return plans;
}

/// The error stays with the results, since the times that were taken meanwhile do.
void note_missing_engines(SuiteRun& suite_run) {
  const std::string missing = suite_run.setup().cudnn ? suite_run.setup().cudnn->missing_engines() : "";
  if (missing.empty()) return;
  fmt::print(stderr, "convolt: {}\n", missing);
  suite_run.results().cudnn_error = missing;
  suite_run.session().save();
}

/// The cases are worth timing even with no floor.
void add_ceilings(SuiteRun& suite_run) {
  Ceilings& ceilings = suite_run.results().ceilings;
  if (ceilings.are_measured()) return;
  const std::string error = suite_run.session().attempt(
      "ceilings", [&](const StepGuard& guard) { ceilings = measure_ceilings(suite_run.setup(), guard); });
  if (!error.empty()) fmt::print(stderr, "convolt: going on with no floors: {}\n", error);
  suite_run.session().save();
}

}  // namespace

int bench_command(const Arguments& arguments) {
  const BaselineKind baseline = arguments.against.empty()      ? BaselineKind::cudnn_if_there
                                : arguments.against == "cudnn" ? BaselineKind::cudnn
                                                               : BaselineKind::none;
  SuiteRun suite_run(arguments, {.command = "bench", .baseline = baseline, .tunes = true},
                     required_gpu(arguments));
  const std::map<std::string, std::string> plans = known_plans(arguments.plans, suite_run.results());
  note_missing_engines(suite_run);
  add_ceilings(suite_run);
  suite_run.each_layer([&](const Case& each) {
    const auto known = plans.find(row_for(each).id);
    const PreparedCase prepared(suite_run.setup(), each.region(), known == plans.end() ? "" : known->second);
    return [&suite_run, &each, prepared](const StepGuard& guard, Row& row) {
      row.floor_us = suite_run.results().ceilings.floor_us(each.operation);
      bench_case(suite_run.setup(), prepared, guard, row);
    };
  });
  suite_run.whole_network(bench_network);
  return suite_run.finish();
}

}  // namespace convolt::cli
