#include "host/cli/campaign.hpp"
#include "host/runtime/cache.hpp"

namespace convolt::cli {

int tune_command(const Arguments& arguments) {
  require_writable_cache();
  Campaign campaign(arguments, "tune", required_gpu(arguments), Rival::none);
  campaign.each_layer([&](const Case& each, const Marshal& marshal,
                          Row& row) { tune_case(campaign.rig(), each.operation, marshal, row); },
                      true);
  return campaign.finish();
}

}  // namespace convolt::cli
