#include "host/cli/campaign.hpp"
#include "host/shape/error.hpp"

namespace convolt::cli {

int check_command(const Arguments& arguments) {
  const bool with_cudnn = arguments.against != "reference";
  if (with_cudnn && device_count() == 0)
    lack("there is no GPU to run cuDNN on; --against reference checks the CPU device instead");
  const std::optional<int> gpu = with_cudnn ? required_gpu(arguments) : arguments.gpu();
  Campaign campaign(arguments, "check", gpu, with_cudnn ? Rival::cudnn : Rival::none);
  campaign.each_layer(
      [&](const Case& each, const Marshal& marshal, Row& row) {
        gpu ? check_case(campaign.rig(), each.operation, marshal, row) : check_on_cpu(each.operation, row);
      },
      false);
  campaign.whole_network(check_network);
  return campaign.finish();
}

}  // namespace convolt::cli
