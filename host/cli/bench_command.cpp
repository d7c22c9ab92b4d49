#include <fmt/core.h>

#include <map>

#include "host/base/printable.hpp"
#include "host/cli/campaign.hpp"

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
void note_missing_engines(Campaign& campaign) {
  const std::string missing = campaign.rig().cudnn ? campaign.rig().cudnn->missing_engines() : "";
  if (missing.empty()) return;
  fmt::print(stderr, "convolt: {}\n", missing);
  campaign.results().cudnn_error = missing;
  campaign.session().save();
}

/// The cases are worth timing even with no floor.
void add_ceilings(Campaign& campaign) {
  Ceilings& ceilings = campaign.results().ceilings;
  if (ceilings.are_measured()) return;
  const std::string error = campaign.session().attempt(
      "ceilings", [&](const Marshal& marshal) { ceilings = measure_ceilings(campaign.rig(), marshal); });
  if (!error.empty()) fmt::print(stderr, "convolt: going on with no floors: {}\n", error);
  campaign.session().save();
}

}  // namespace

int bench_command(const Arguments& arguments) {
  const Rival rival = arguments.against.empty()      ? Rival::cudnn_if_there
                      : arguments.against == "cudnn" ? Rival::cudnn
                                                     : Rival::none;
  Campaign campaign(arguments, {.command = "bench", .rival = rival, .tunes = true}, required_gpu(arguments));
  const std::map<std::string, std::string> plans = known_plans(arguments.plans, campaign.results());
  note_missing_engines(campaign);
  add_ceilings(campaign);
  campaign.each_layer([&](const Case& each) {
    const auto known = plans.find(row_for(each).id);
    const PreparedCase prepared(campaign.rig(), each.region(), known == plans.end() ? "" : known->second);
    return [&campaign, &each, prepared](const Marshal& marshal, Row& row) {
      row.floor_us = campaign.results().ceilings.floor_us(each.operation);
      bench_case(campaign.rig(), prepared, marshal, row);
    };
  });
  campaign.whole_network(bench_network);
  return campaign.finish();
}

}  // namespace convolt::cli
