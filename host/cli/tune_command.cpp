#include "host/cli/campaign.hpp"
#include "host/runtime/cache.hpp"

namespace convolt::cli {

int tune_command(const Arguments& arguments) {
  require_writable_cache();
  Campaign campaign(arguments, {.command = "tune", .tunes = true, .fused = true}, required_gpu(arguments));
  campaign.each_layer([&rig = campaign.rig()](const Case& each) {
    return [&rig, data = std::make_shared<TrialData>(each.region())](const Marshal& marshal, Row& row) {
      tune_case(rig, Trial(data, rig.timer), marshal, row);
    };
  });
  return campaign.finish();
}

}  // namespace convolt::cli
