#include <fmt/core.h>

#include <map>

#include "host/cli/campaign.hpp"

namespace convolt::cli {
namespace {

/// By case, cuDNN's winners in earlier results. On another card or version they may no longer be its best.
std::map<std::string, std::string> known_plans(const std::string& file, const Results& now) {
  std::map<std::string, std::string> plans;
  if (file.empty()) return plans;
  const Results earlier = load_results(file);
  if (!earlier.is_from_same_machine(now)) {
    fmt::print(stderr, "convolt: {} is from another GPU or cuDNN, so its plans are not used\n", file);
    return plans;
  }
  for (const Row& row : earlier.cases) plans[row.id] = row.cudnn_plan;
  return plans;
}

}  // namespace

int bench_command(const Arguments& arguments) {
  const Rival rival = arguments.against.empty()      ? Rival::cudnn_if_there
                      : arguments.against == "cudnn" ? Rival::cudnn
                                                     : Rival::none;
  Campaign campaign(arguments, "bench", required_gpu(arguments), rival);
  std::map<std::string, std::string> plans = known_plans(arguments.plans, campaign.results());
  Ceilings& ceilings = campaign.results().ceilings;
  if (ceilings.launch_us == 0) ceilings = measure_ceilings(campaign.rig());
  campaign.each_layer(
      [&](const Case& each, const Marshal& marshal, Row& row) {
        if (campaign.rig().cudnn) row.cudnn_plan = plans[row.id];
        bench_case(campaign.rig(), each.operation, marshal, row);
        row.floor_us = ceilings.floor_us(each.operation);
      },
      true);
  campaign.whole_network(bench_network);
  return campaign.finish();
}

}  // namespace convolt::cli
