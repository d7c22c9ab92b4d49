#include "host/base/error.hpp"
#include "host/cli/campaign.hpp"

namespace convolt::cli {

int check_command(const Arguments& arguments) {
  const bool with_cudnn = arguments.against != "reference";
  if (with_cudnn && device_count() == 0)
    throw machine_error("there is no GPU to run cuDNN on; --against reference checks the CPU device instead");
  const std::optional<int> gpu = with_cudnn ? required_gpu(arguments) : arguments.gpu();
  Campaign campaign(arguments, {"check", with_cudnn ? Rival::cudnn : Rival::none}, gpu);
  campaign.each_layer([&](const Case& each) -> Session::Measure {
    if (!gpu) return [&each](const Marshal&, Row& row) { check_on_cpu(each.operation, row); };
    return std::bind_front(check_case, std::cref(campaign.rig()),
                           PreparedCase(campaign.rig(), each.region()));
  });
  campaign.whole_network(check_network);
  return campaign.finish();
}

}  // namespace convolt::cli
